/* A reproducer gets those of these that it uses. Each is a paragraph of its own. */

/* A step on the way to the failure. */
#define STEP(call, wanted) do { long long got_ = (call); if (got_ != (wanted)) { \
    printf("line %d, before the failure: %lld is not %s\n", __LINE__, got_, #wanted); exit(2); } } while (0)

/* What follows rests on this. Where it is not so, the program shows nothing either way. */
#define ASSUME(fact) do { if (!(fact)) { printf("line %d: not this case\n", __LINE__); exit(0); } } while (0)

static size_t load_file(void *to, size_t size, const char *path, long offset)
{
    FILE *file = fopen(path, "rb");
    size_t done = 0;
    if (!file || fseek(file, offset, SEEK_SET)) { perror(path); exit(2); }
    for (int byte; done < size && (byte = getc(file)) != EOF; done++) ((char *)to)[done] = (char)byte;
    fclose(file);
    return done;
}

static void compare_bytes(const void *expected, const void *got, size_t size)
{
    const unsigned char *one = expected, *other = got;
    size_t at = 0;
    while (at + 1 < size && one[at] == other[at]) at++;
    printf("expected: 0x%02x at byte %zu of %zu\ngot:      0x%02x\n", one[at], at, size, other[at]);
}

static unsigned checksum_of(const void *memory, size_t size)
{
    unsigned sum = 2166136261u;
    for (size_t at = 0; at < size; at++) sum = (sum ^ ((const unsigned char *)memory)[at]) * 16777619u;
    return sum;
}

/* The test's own arithmetic rounds down, also below zero. */
static long long floor_modulo(long long a, long long b) { return (a % b + b) % b; }

/* The test's own arithmetic rounds down, also below zero. */
static long long floor_divide(long long a, long long b) { return a / b - (a % b < 0); }

/* The whole process, with the library's own threads. */
static void stand_still(int milliseconds)
{
    extern int kill(pid_t, int);
    pid_t self = getpid();
    if (fork() == 0) { kill(self, SIGSTOP); poll(NULL, 0, milliseconds); kill(self, SIGCONT); _exit(0); }
    wait(NULL);
}

static void ask_for(const char *step, const char *file)
{
    remove(file);
    fprintf(stderr, "now %s, and then: touch %s\n", step, file);
    while (access(file, F_OK) != 0) poll(NULL, 0, 20);
}
