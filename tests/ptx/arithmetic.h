/* PTX's types, and the instructions that C has no operator for. Formulas follow the PTX ISA manual. */
#pragma once
#include <fenv.h>
#include <stdint.h>

typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define POISON 0xA5A5A5A5A5A5A5A5ULL

#define REINTERPRET(from, to, value) (((union { from given; to wanted; }){.given = (value)}).wanted)
#define to_f32(bits) REINTERPRET(u32, f32, bits)
#define to_f64(bits) REINTERPRET(u64, f64, bits)
#define from_f32(value) REINTERPRET(f32, u32, value)
#define from_f64(value) REINTERPRET(f64, u64, value)
#ifdef __FLT16_MANT_DIG__
typedef _Float16 f16;
#define to_f16(bits) REINTERPRET(u16, f16, bits)
#define from_f16(value) REINTERPRET(f16, u16, value)
#endif

/* A GPU does not trap on these, and a compiler may divide before it tests the divisor. */
static inline u64 div_u64(u64 a, u64 b) { return b ? a / b : POISON; }
static inline u64 rem_u64(u64 a, u64 b) { return b ? a % b : POISON; }
static inline s64 div_s64(s64 a, s64 b) { return b == 0 ? (s64)POISON : b == -1 ? -a : a / b; }
static inline s64 rem_s64(s64 a, s64 b) { return b == 0 ? (s64)POISON : b == -1 ? 0 : a % b; }

/* Unlike in C, -0 is always below +0. */
static inline f64 float_min(f64 a, f64 b, int keep_nan) {
    if (a != a || b != b) return (a != a) == keep_nan ? a : b;
    return a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
static inline f64 float_max(f64 a, f64 b, int keep_nan) { return -float_min(-a, -b, keep_nan); }
static inline f64 clamp_to_unit(f64 value) { return value > 0 ? MIN(value, 1) : 0; }

static inline s128 saturate(s128 value, int bits, int is_signed) {
    s128 highest = ((s128)1 << (bits - is_signed)) - 1, lowest = is_signed ? -highest - 1 : 0;
    return MAX(lowest, MIN(value, highest));
}

static inline u64 float_to_integer(f64 whole, int float_bits, int bits, int is_signed) {
    if (whole != whole) return float_bits == 64 || bits == 64 ? 1ULL << (bits - 1) : 0;
    if (__builtin_fabs(whole) < 0x1p63) return saturate((s64)whole, bits, is_signed);
    return saturate((s128)MAX(-0x1p64, MIN(whole, 0x1p64)), bits, is_signed);
}

INLINE int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }
INLINE u64 low_bits(u32 count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; }

static inline u64 reverse_bits(u64 x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    x = (x & 0x0F0F0F0F0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0F);
    return __builtin_bswap64(x);
}

/* `value` arrives extended by its own sign, so a field that runs past its top reads the right padding. */
INLINE u64 extract_field(u64 value, u32 start, u32 length, int is_signed) {
    u64 shifted = is_signed ? (u64)((s64)value >> MIN(start, 63)) : start < 64 ? value >> start : 0;
    int negative = is_signed && length && shifted >> MIN(length - 1, 63) & 1;
    return negative ? shifted | ~low_bits(length) : shifted & low_bits(length);
}

INLINE u64 insert_field(u64 field, u64 base, u32 start, u32 length) {
    if (start >= 64) return base;
    u64 mask = low_bits(length) << start;
    return (base & ~mask) | (field << start & mask);
}

static inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 truth_table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (truth_table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

/* The lane that a shuffle reads, or -1 if that is out of range. `shape` packs a segment mask above a clamp. */
INLINE int segment_mask(u32 shape) { return shape >> 8 & 31; }
INLINE int edge_lane(int lane, u32 shape) { return (lane & segment_mask(shape)) | (shape & 31 & ~segment_mask(shape)); }
INLINE int within_edge(int source, int lane, u32 shape) { return source <= edge_lane(lane, shape) ? source : -1; }
INLINE int source_up(int lane, int by, u32 shape) { return lane - by >= edge_lane(lane, shape) ? lane - by : -1; }
INLINE int source_down(int lane, int by, u32 shape) { return within_edge(lane + by, lane, shape); }
INLINE int source_bfly(int lane, int by, u32 shape) { return within_edge(lane ^ by, lane, shape); }
INLINE int source_idx(int lane, int index, u32 shape) {
    return within_edge((lane & segment_mask(shape)) | (index & ~segment_mask(shape)), lane, shape);
}
