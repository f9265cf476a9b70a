# make -C examples/firmware CONTROLLER=/path/to/the/folder/with/motor.c
# make -C examples/firmware CONTROLLER=/path/to/the/folder/with/encoder.c NAME=encoder MAIN=counts.c
NAME = motor
MAIN = main.c
FLAGS = -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard -O2 --specs=rdimon.specs

.PHONY: run
run:
	arm-none-eabi-gcc $(FLAGS) -Wl,--section-start=.vectors=0 -I"$(CONTROLLER)" \
		$(MAIN) startup.c "$(CONTROLLER)/$(NAME).c" -lm -o "$(CONTROLLER)/firmware.elf"
	qemu-system-arm -M mps2-an386 -semihosting -display none -monitor none -serial none -nic none \
		-kernel "$(CONTROLLER)/firmware.elf"
