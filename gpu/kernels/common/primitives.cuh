#pragma once

// Single instructions, and small conversions built on them.

#include <cstdint>

#include "gpu/runtime/layouts.h"

namespace worldgen::gpu {

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

#define WORLDGEN_NVCC (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)
#if defined(WORLDGEN_HOPPER) || (__CUDA_ARCH__ >= 890 && WORLDGEN_NVCC >= 1204)
#define WORLDGEN_FP8
#endif

#ifdef WORLDGEN_HOPPER
constexpr bool kHopper = true;
#else
constexpr bool kHopper = false;
#endif

// Lets the next kernel start, so that it can fetch its weights while this one works.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernels before this one are done and their writes are visible.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Tells the compiler that a whole warp has this value, so that it can use scalar registers.
template <typename Value>
__device__ inline Value warp_uniform(Value value) {
  return __shfl_sync(kWholeWarp, value, 0);
}

// Barrier 0 belongs to __syncthreads.
__device__ inline void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void signal_threads(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Asks for a multiple of 128 bytes to be brought into L2.
__device__ inline void prefetch(const void* address, int bytes) {
#ifdef WORLDGEN_HOPPER
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#else
  for (int byte = 0; byte < bytes; byte += 128) prefetch(static_cast<const char*>(address) + byte);
#endif
}

__device__ inline void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Starts copying 16 bytes to shared memory, or zeros if there is nothing to read.
__device__ inline void copy_16(uint32_t to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}
// The same, but it does nothing unless `wanted`, and without a branch.
__device__ inline void copy_16_if(bool wanted, uint32_t to, const void* from) {
  asm volatile(
      "{.reg .pred wanted; setp.ne.b32 wanted, %2, 0;"
      "@wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16;}" ::"r"(to),
      "l"(from), "r"(int{wanted})
      : "memory");
}
__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kStillPending>
__device__ inline void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

// Four 8×8 matrices; lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline void load_matrices(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}
__device__ inline void load_matrices_transposed(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// sums[16, 8] += a[16, 16] · b[16, 8]. Lane i holds columns 2(i % 4) and the next of rows i / 4
// (sums 0 and 1) and i / 4 + 8 (sums 2 and 3).
__device__ inline void warp_mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same over 32 values of e4m3, which lie as if each two were one bf16.
__device__ inline void warp_fp8_mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if defined(WORLDGEN_FP8) && !defined(WORLDGEN_HOPPER)
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

// Over aligned runs of kThreads lanes, in a fixed order; every lane gets the result.
template <int kThreads>
__device__ inline float sum_across(float value) {
#pragma unroll
  for (int step = 1; step < kThreads; step *= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}
template <int kThreads>
__device__ inline float max_across(float value) {
#pragma unroll
  for (int step = 1; step < kThreads; step *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
}

__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// exp2 within 0.18%, for |x| < 126, on the multiply-add units. They have room while the one unit
// for exponentials limits attention, and the error is half that of rounding to bf16.
constexpr float kRoundsToInteger = 0x1.8p23F;  // a sum with it has the integer in its low bits
__device__ inline float exp2_from_parts(float rounded, float fraction) {
  const float power = fmaf(fmaf(0.23842812F, fraction, 0.70345016F), fraction, 1.00044336F);
  return __uint_as_float(__float_as_uint(power) + (__float_as_uint(rounded) << 23));
}
__device__ inline float polynomial_exp2(float x) {
  const float rounded = x + kRoundsToInteger;
  return exp2_from_parts(rounded, x - (rounded - kRoundsToInteger));
}
// The same for any x, which is first brought within ±125 by one saturating instruction.
__device__ inline float clamped_polynomial_exp2(float x) {
  constexpr float kOffset = kRoundsToInteger - 125;
  float share;
  asm("fma.rn.sat.f32 %0, %1, %2, %3;" : "=f"(share) : "f"(x), "f"(1.0F / 250), "f"(0.5F));
  const float rounded = fmaf(share, 250, kOffset);
  return exp2_from_parts(rounded, fmaf(share, 250, kOffset - rounded));
}

__device__ inline float fast_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Through tanh, which is one instruction where an exponential and a division are two.
__device__ inline float silu(float x) {
  const float half = 0.5F * x;
  return fmaf(half, fast_tanh(half), half);
}

__device__ inline float gelu(float x) {
  constexpr float kRootOfTwoOverPi = 0.79788456F;
  const float half = 0.5F * x;
  return fmaf(half, fast_tanh(kRootOfTwoOverPi * x * fmaf(0.044715F * x, x, 1)), half);
}

// Angles grow without bound, so whole turns are removed in double precision.
__device__ inline float2 sine_and_cosine(double angle) {
  const double turns = angle * 0.15915494309189533577;
  float2 result;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &result.x, &result.y);
  return result;
}

// What a norm subtracts and then multiplies by.
struct Moments {
  float mean, inverse_deviation;

  __device__ Moments(float sum, float squares, float inverse_count, float epsilon, bool centred)
      : mean(centred ? sum * inverse_count : 0),
        inverse_deviation(rsqrtf(fmaxf(fmaf(-mean, mean, squares * inverse_count), 0) + epsilon)) {}

  __device__ float apply(float x, float weight, float bias) const {
    return fmaf((x - mean) * inverse_deviation, weight, bias);
  }
};

__device__ inline uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline Bf16 to_bf16(float value) { return static_cast<Bf16>(pack_bf16(value, 0)); }
__device__ inline float from_bf16(uint32_t bits) { return __uint_as_float(bits << 16); }

__device__ inline uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {  // of bf16
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
constexpr uint32_t kTwoOnes = 0x3F803F80;

// To e4m3, in the low two bytes. What is too large becomes ±kLargestFp8.
__device__ inline uint32_t pack_fp8(float low, float high) {
  uint16_t pair = 0;
#ifdef WORLDGEN_FP8
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}
__device__ inline uint32_t pack_fp8(const float* four) {
  return pack_fp8(four[0], four[1]) | pack_fp8(four[2], four[3]) << 16;
}
// Its bits are those of a float that is 2^120 times smaller.
__device__ inline float from_fp8(uint8_t bits) {
  return __uint_as_float((bits & 0x80U) << 24 | (bits & 0x7FU) << 20) * 0x1p120F;
}

// Eight neighbouring features: what one thread loads, computes and stores at a time.
struct Octet {
  float v[8];

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }

  __device__ static Octet ones() { return {{1, 1, 1, 1, 1, 1, 1, 1}}; }
  __device__ static Octet load(const float* from) {
    const float4 a = reinterpret_cast<const float4*>(from)[0];
    const float4 b = reinterpret_cast<const float4*>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }
  // For data that no kernel of this frame changes any more, so the load may move ahead of stores.
  __device__ static Octet load_constant(const float* from) {
    const float4 a = __ldg(reinterpret_cast<const float4*>(from));
    const float4 b = __ldg(reinterpret_cast<const float4*>(from) + 1);
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }
  __device__ static Octet unpack(uint4 bits) {
    const auto high = [](uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000U); };
    return {{from_bf16(bits.x), high(bits.x), from_bf16(bits.y), high(bits.y), from_bf16(bits.z),
             high(bits.z), from_bf16(bits.w), high(bits.w)}};
  }
  __device__ static Octet load(const Bf16* from) {
    return unpack(*reinterpret_cast<const uint4*>(from));
  }

  __device__ uint4 pack() const {
    return {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]), pack_bf16(v[4], v[5]),
            pack_bf16(v[6], v[7])};
  }
  __device__ void store(Bf16* to) const { *reinterpret_cast<uint4*>(to) = pack(); }
  __device__ void store(float* to) const {
    reinterpret_cast<float4*>(to)[0] = {v[0], v[1], v[2], v[3]};
    reinterpret_cast<float4*>(to)[1] = {v[4], v[5], v[6], v[7]};
  }

  // Adds the rounded values to those there, which no other thread may write meanwhile.
  __device__ void add_to(Bf16* to) const {
    const uint4 own = pack();
#if defined(WORLDGEN_HOPPER) && WORLDGEN_NVCC >= 1201
    asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(own.x),
                 "r"(own.y), "r"(own.z), "r"(own.w));
#else
    uint4& old = *reinterpret_cast<uint4*>(to);
    old = {multiply_add_pairs(own.x, kTwoOnes, old.x), multiply_add_pairs(own.y, kTwoOnes, old.y),
           multiply_add_pairs(own.z, kTwoOnes, old.z), multiply_add_pairs(own.w, kTwoOnes, old.w)};
#endif
  }

  __device__ void store_fp8(void* to) const {
    *static_cast<uint2*>(to) = {pack_fp8(v), pack_fp8(v + 4)};
  }
  // As the fp8 features from `column` on.
  __device__ void store_fp8(const Panels& to, int row, int column) const {
    store_fp8(to.at(row, column / 2));
  }

  __device__ Octet operator*(float factor) const {
    Octet result;
#pragma unroll
    for (int i = 0; i < 8; ++i) result[i] = v[i] * factor;
    return result;
  }

  __device__ void add_moments(float& sum, float& squares) const {
#pragma unroll
    for (const float x : v) {
      sum += x;
      squares = fmaf(x, x, squares);
    }
  }
  __device__ Octet normed(const Moments& moments, const Octet& weight, const Octet& bias) const {
    Octet result;
#pragma unroll
    for (int i = 0; i < 8; ++i) result[i] = moments.apply(v[i], weight[i], bias[i]);
    return result;
  }
};

}  // namespace worldgen::gpu
