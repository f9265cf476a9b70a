/* Start-up, the instruction counter and the UART of QEMU's virt board. */
#include <stdint.h>

#define UART (*(volatile char *)0x10000000)
#define POWER (*(volatile uint32_t *)0x100000)

void harness_main(void);

static uint32_t started;

static uint32_t retired(void)
{
    uint32_t count; /* csrr minstret, spelled so that it needs no Zicsr in -march */
    __asm__ volatile(".insn i 0x73, 2, %0, x0, 0xb02 - 0x1000" : "=r"(count));
    return count;
}

void board_start(void)
{
    started = retired();
}

uint32_t board_stop(void)
{
    return retired() - started;
}

void board_print(const char *text)
{
    while (*text) UART = *text++;
}

__attribute__((used)) void board_main(void)
{
    harness_main();
    POWER = 0x5555;
}

__attribute__((section(".start"), naked)) void start(void)
{
    __asm__("la sp, stack_top\n j board_main");
}
