// Run the controller at a fixed period. Fill in the two marked places for your hardware.
#include <cruise.h>
#include <cruise_selftest.h>

static const unsigned long period = 100000UL;  // microseconds
static cruise_state controller;
static unsigned long last;

void setup() {
  while (cruise_selftest() != 0) {}  // do not drive the plant with code that computes wrongly
  cruise_init(&controller);
  last = micros();
}

void loop() {
  if (micros() - last < period) return;
  last += period;

  float x[CRUISE_NX] = {20.0f};  // Read the sensors here.
  float u[CRUISE_NU];
  const cruise_status status = cruise_step(&controller, x, u);
  digitalWrite(LED_BUILTIN, status >= CRUISE_OUTSIDE);
  // Apply u here.
}
