/* A cycle counter on Timer1, and output on USART0. simavr stops when the core sleeps with interrupts off. */
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <stdint.h>

void harness_main(void);

static volatile uint16_t periods;

ISR(TIMER1_OVF_vect)
{
    periods++;
}

void board_start(void)
{
    TCCR1B = _BV(CS10);
    TCNT1 = 0;
    TIFR1 = _BV(TOV1);
    periods = 0;
    sei();
}

uint32_t board_stop(void)
{
    cli();
    const uint16_t count = TCNT1;
    if ((TIFR1 & _BV(TOV1)) && count < 0x8000) periods++;
    TCCR1B = 0;
    return (uint32_t)periods << 16 | count;
}

void board_print(const char *text)
{
    for (; *text; text++) {
        /* Each poll makes simavr sleep, so first wait out the last character. */
        __builtin_avr_delay_cycles(120);
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = *text;
    }
}

int main(void)
{
    UCSR0A = _BV(U2X0);
    UBRR0 = 0;
    UCSR0B = _BV(TXEN0);
    TIMSK1 = _BV(TOIE1);
    harness_main();
    sleep_enable();
    sleep_cpu();
}
