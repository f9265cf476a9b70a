/* A parent process counts the instructions of the harness, by single-stepping it between two signals. */
#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

void harness_main(void);

static volatile uint32_t *steps;

void board_start(void)
{
    *steps = 0;
    kill(getpid(), SIGUSR1);
}

uint32_t board_stop(void)
{
    const uint32_t counted = *steps;
    kill(getpid(), SIGUSR2);
    return counted;
}

void board_print(const char *text)
{
    fputs(text, stdout);
}

int main(void)
{
    int status, stepping = 0;
    steps = mmap(0, sizeof *steps, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0)) return perror("ptrace"), 1;
        harness_main();
        return 0;
    }
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) {
        const int signal = WSTOPSIG(status), own = signal == SIGTRAP || signal == SIGUSR1 || signal == SIGUSR2;
        if (signal == SIGTRAP) ++*steps;
        else stepping = signal == SIGUSR1;
        ptrace(stepping ? PTRACE_SINGLESTEP : PTRACE_CONT, child, 0, (long)(own ? 0 : signal));
    }
    return 0;
}
