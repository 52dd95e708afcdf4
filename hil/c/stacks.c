/* Tells the host where a thread is: the one that crashes, or all of them after a hang. Either way the process is
 * about to end. Only libraries and offsets are sent, and hil/agent/backtrace.py finds their names. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unwind.h>

#include "agent_parts.h"

#define SIGNAL_STACK (96 * 1024)
#define WHERE_ARE_YOU (SIGRTMIN + 7)
#define MOST_THREADS 64
#define MOST_FRAMES 48
#define MOST_GUESSES 24
#define SEARCHED_WORDS 2048
#define ANSWER_TIME 2000 /* milliseconds */

enum { COUNTER, UNWOUND, LINK, GUESSED };

typedef struct {
    uintptr_t counter, link, stack;
    unsigned frames; /* unwound so far, from the counter's own */
} Walk;

typedef struct {
    uintptr_t address, base;
    const char *path;
    uint64_t code; /* the bytes before the address, by which the host knows that its copy is the same */
} Place;

static pid_t agent;
static volatile pid_t walker, answered;
static volatile int is_ending, fatal_signal;
static sigjmp_buf way_out;

static Walk registers_of(const ucontext_t *context)
{
    const mcontext_t *machine = &context->uc_mcontext;

#if defined __x86_64__
    return (Walk){machine->gregs[REG_RIP], 0, machine->gregs[REG_RSP], 0};
#elif defined __i386__
    return (Walk){machine->gregs[REG_EIP], 0, machine->gregs[REG_ESP], 0};
#elif defined __aarch64__
    return (Walk){machine->pc, machine->regs[30], machine->sp, 0};
#elif defined __arm__
    return (Walk){machine->arm_pc, machine->arm_lr, machine->arm_sp, 0};
#elif defined __mips__
    return (Walk){machine->pc, machine->gregs[31], machine->gregs[29], 0};
#elif defined __riscv
    return (Walk){machine->__gregs[0], machine->__gregs[1], machine->__gregs[2], 0};
#else
    return (Walk){0, 0, (uintptr_t)machine, 0};
#endif
}

static int find_code(struct dl_phdr_info *library, size_t size, void *wanted)
{
    Place *place = wanted;
    unsigned i;

    (void)size;
    for (i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t inside = place->address - library->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && inside < segment->p_memsz) {
            place->base = library->dlpi_addr;
            place->path = library->dlpi_name;
            if (inside >= sizeof place->code)
                memcpy(&place->code, POINTER(place->address - sizeof place->code), sizeof place->code);
            return 1;
        }
    }
    return 0;
}

/* Returns whether it has told of it. */
static int tell_frame(unsigned how, uintptr_t address)
{
    Place place = {address, 0, "", 0};
    int is_code = dl_iterate_phdr(find_code, &place);
    char names[1024] = "";
    Dl_info exported = {0};

    if (is_code)
        dladdr(POINTER(address - (how != COUNTER)), &exported);
    if (how == GUESSED && !is_code)
        return 0;
    strncat(strcat(strncat(names, place.path ? place.path : "", 500), "\n"),
            exported.dli_sname ? exported.dli_sname : "", 500);
    hil_tell_at_once(FRAME, NUMBERS(how, address - place.base, is_code, place.code), names, strlen(names));
    return 1;
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *frame, void *state)
{
    Walk *walk = state;
    uintptr_t address = _Unwind_GetIP(frame);

    if (!address || (!walk->frames && (address | 1) != (walk->counter | 1))) /* the handler's own */
        return _URC_NO_REASON;
    if (walk->frames++)
        tell_frame(UNWOUND, address);
#ifdef __arm__
    walk->stack = _Unwind_GetGR(frame, 13);
#endif
    return walk->frames < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Code without unwind tables, as is usual on ARM, still leaves its return addresses on the stack. */
static void tell_frames(Walk start, int is_own_thread)
{
    static Walk walk;
    unsigned word, guesses = 0;

    walk = start;
    walker = this_thread();
    if (!sigsetjmp(way_out, 1)) {
        tell_frame(COUNTER, walk.counter);
        if (walk.link)
            tell_frame(LINK, walk.link);
        if (is_own_thread)
            _Unwind_Backtrace(take_frame, &walk);
    }
    if (!sigsetjmp(way_out, 1))
        for (word = guesses = 0; word < SEARCHED_WORDS && guesses < MOST_GUESSES; word++)
            guesses += tell_frame(GUESSED, ((const uintptr_t *)walk.stack)[word]);
    walker = 0;
}

static void tell_thread(pid_t thread, int has_crashed, uintptr_t address, const char *state)
{
    static const Lane of_the_library;
    const Lane *found = hil_lane_of(thread), *lane = found ? found : &of_the_library;

    hil_tell_at_once(THREAD, NUMBERS(thread, has_crashed, address, !!found, lane->ticket, lane->round, lane->step), state,
                     strlen(state));
}

static void die(int unused)
{
    (void)unused;
    signal(fatal_signal, SIG_DFL);
    kill(getpid(), fatal_signal);
}

static void on_crash(int number, siginfo_t *cause, void *context)
{
    if (walker == this_thread()) /* the stack is damaged, or has ended */
        siglongjmp(way_out, 1);
    if (getpid() == agent) {
        while (__sync_lock_test_and_set(&is_ending, 1))
            pause();
        fatal_signal = number;
        signal(SIGALRM, die); /* unwinding takes the loader's lock, which may be held for good */
        alarm(5);
        hil_seize_channel();
        tell_thread(this_thread(), 1, cause->si_code > 0 ? (uintptr_t)cause->si_addr : 0, "");
        tell_frames(registers_of(context), 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* It never returns, or the signal could end the very wait that is being reported. */
static void on_question(int number, siginfo_t *cause, void *context)
{
    (void)number;
    (void)cause;
    tell_frames(registers_of(context), 1);
    for (answered = this_thread();;)
        pause();
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *))
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};

    sigaction(number, &action, NULL);
}

void hil_watch_for_crashes(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    struct sigaction present;
    unsigned i;

    agent = getpid();
    hil_add_signal_stack();
    for (i = 0; i < sizeof crashes / sizeof *crashes; i++)
        if (!sigaction(crashes[i], NULL, &present) && present.sa_handler == SIG_DFL) /* not a sanitizer's, say */
            handle(crashes[i], on_crash);
}

void *hil_add_signal_stack(void)
{
    stack_t stack;

    if (sigaltstack(NULL, &stack) || !(stack.ss_flags & SS_DISABLE))
        return NULL;
    stack = (stack_t){.ss_sp = malloc(SIGNAL_STACK), .ss_size = SIGNAL_STACK};
    if (stack.ss_sp)
        sigaltstack(&stack, NULL);
    return stack.ss_sp;
}

void hil_remove_signal_stack(void *stack)
{
    if (stack)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    free(stack);
}

/* Valid until the next call. */
static char *about(pid_t thread, const char *file)
{
    static char text[4096];
    long got;
    int fd;

    snprintf(text, sizeof text, "/proc/self/task/%ld/%s", (long)thread, file);
    got = read(fd = open(text, O_RDONLY), text, sizeof text - 1);
    close(fd);
    text[got > 0 ? got : 0] = 0;
    return text;
}

static int takes_signals(pid_t thread)
{
    const char *status = about(thread, "status"), *blocked = strstr(status, "SigBlk:");

    return !strstr(status, "State:\tD") && !(blocked && strtoull(blocked + 7, NULL, 16) >> (WHERE_ARE_YOU - 1) & 1);
}

/* The kernel gives the stack pointer and the program counter of a thread that waits, as a line's last two words. */
static void tell_from_outside(pid_t thread)
{
    char *line = about(thread, "syscall"), *counter = strrchr(line, ' '), *stack;

    if (counter && (*counter = 0, stack = strrchr(line, ' ')))
        tell_frames((Walk){strtoull(counter + 1, NULL, 16), 0, strtoull(stack, NULL, 16), 0}, 0);
}

static void report_thread(pid_t thread)
{
    int is_asked = takes_signals(thread), waited;

    tell_thread(thread, 0, 0, is_asked ? "" : about(thread, "wchan"));
    is_asked = is_asked && !syscall(SYS_tgkill, agent, thread, WHERE_ARE_YOU);
    for (waited = 0; is_asked && answered != thread && waited < ANSWER_TIME; waited++)
        poll(NULL, 0, 1);
    if (answered != thread && !walker)
        tell_from_outside(thread);
}

void hil_report_all_threads(void)
{
    pid_t threads[MOST_THREADS];
    unsigned count = 0, total = 0, i;
    DIR *folder = opendir("/proc/self/task");
    struct dirent *entry;

    while (folder && (entry = readdir(folder)))
        if (atoi(entry->d_name) && atoi(entry->d_name) != this_thread() && total++ < MOST_THREADS)
            threads[count++] = atoi(entry->d_name);
    if (!__sync_lock_test_and_set(&is_ending, 1)) {
        handle(WHERE_ARE_YOU, on_question);
        handle(SIGSEGV, on_crash);
        handle(SIGBUS, on_crash);
        hil_seize_channel();
        for (i = 0; i < count; i++)
            report_thread(threads[i]);
        hil_tell_at_once(STACKS_END, NUMBERS(total - count), NULL, 0);
    }
    for (;;)
        pause();
}
