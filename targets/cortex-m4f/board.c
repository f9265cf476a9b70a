/* Start-up, a tick counter and semihosted output for any Cortex-M in QEMU. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TICK_CONTROL REGISTER(0xe000e010)
#define TICK_RELOAD REGISTER(0xe000e014)
#define TICK_VALUE REGISTER(0xe000e018)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define PERIOD 0x1000000u

void harness_main(void);

static volatile uint32_t periods;

static void semihost(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text)
{
    semihost(0x04, text);
}

void board_start(void)
{
    periods = 0;
    TICK_RELOAD = PERIOD - 1;
    TICK_VALUE = 0;
    TICK_CONTROL = 7;
}

uint32_t board_stop(void)
{
    TICK_CONTROL = 4;
    return periods * PERIOD + (PERIOD - TICK_VALUE) % PERIOD;
}

static void tick(void)
{
    periods++;
}

static void stop(void)
{
    semihost(0x18, (const void *)0x20026);
}

static void reset(void)
{
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xfu << 20;
    __asm__ volatile("dsb\n isb");
#endif
    harness_main();
    stop();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[15])(void) = {reset, stop, stop, [14] = tick};
