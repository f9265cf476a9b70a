/* What CMSIS-DSP needs of CMSIS-Core, which its source distribution leaves out: Arm's instructions, by their ACLE names. */
#include <arm_acle.h>

#define __STATIC_FORCEINLINE static inline __attribute__((always_inline))
#define __STATIC_INLINE static inline
#define __ALIGNED(bytes) __attribute__((aligned(bytes)))
#define __WEAK __attribute__((weak))
#define __RESTRICT __restrict
#define __CLZ __builtin_clz

#ifdef __ARM_FEATURE_DSP
#define __SSAT __ssat
#define __SMLALD __smlald
#else
#define __SSAT(value, bits) ((value) >= 1 << (bits - 1) ? (1 << (bits - 1)) - 1 : (value) < -(1 << (bits - 1)) ? -(1 << (bits - 1)) : (value))
#endif
