/* OpenHiva is C++. These are the few steps that the suite needs, as C calls. Topics are joined by newlines. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

uint32_t hil_hiva_init(void);
uint32_t hil_hiva_create_pool(uint32_t block_size, uint32_t blocks);
uint32_t hil_hiva_advertise(const char *topic);
uint32_t hil_hiva_create_engine(const char *name, const char *model, uint32_t group, uint32_t priority,
                                const char *inputs, uint32_t input_queue, const char *outputs, uint32_t output_queue);
uint32_t hil_hiva_destroy_engine(const char *name);
uint32_t hil_hiva_subscribe(const char *topic);
/* Allocates a buffer from the pool, fills it and publishes it. Returns HIL_HIVA_POOL_EMPTY if there is none. */
uint32_t hil_hiva_send(const char *topic, const void *data, uint32_t size);
/* How many messages the topic's subscriber has had. */
uint32_t hil_hiva_received(const char *topic);

#define HIL_HIVA_POOL_EMPTY 0xFFFF

#ifdef __cplusplus
}
#endif
