#pragma once

// Copying tiles to shared memory and multiplying them there. Hopper has a copy engine and
// warpgroup instructions for this. Other cards get the same copies from per-warp instructions.

#include "gpu/kernels/common/primitives.cuh"

namespace worldgen::gpu {

constexpr int kWarpgroupThreads = 128;

// A 64×16 or N×16 operand in shared memory. Without a column step it is part of a panel.
// With one it is 8×8 blocks of 128 bytes, `row_step` and `column_step` bytes apart.
struct Operand {
  uint32_t address;
  int step = 0;  // in a panel, which 16 of its columns
  uint32_t row_step = 8 * kPanelRowBytes;
  uint32_t column_step = 0;
};

// The accumulator that holds feature `i` of the octet of a row and a group of 32 features.
__device__ constexpr int sum_index(int group, int row, int i) {
  return 16 * group + i / 2 * 4 + 2 * row + i % 2;
}

__device__ inline void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void arrive(uint32_t barrier) {
  asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier)
               : "memory");
}

#ifdef WORLDGEN_HOPPER

constexpr int kCopyArrivals = 1;

__device__ inline void await_phase(uint32_t barrier, int parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra AGAIN;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Data that is only `passing` through L2 is dropped first, so that activations stay.
__device__ inline uint64_t cache_policy(bool passing) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return passing ? first : normal;
}

// Starts an instruction that one thread of a whole warp runs.
#define ONE_THREAD "{.reg .pred chosen; elect.sync _|chosen, -1; @chosen "

// A whole warp calls expect_copies, then copy_tile for that many bytes, then copies_issued.
__device__ inline void expect_copies(uint32_t barrier, int bytes) {
  asm volatile(ONE_THREAD "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;}" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}
__device__ inline void copy_tile(uint32_t to, const Bf16* from, int bytes, uint32_t barrier,
                                 uint64_t policy) {
  asm volatile(ONE_THREAD
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1], %2, [%3], %4;}" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
               : "memory");
}
__device__ inline void copies_issued(uint32_t /*barrier*/) {}

// Two blocks that form a pair can share a copy: each fetches half, for both.
__device__ inline void copy_for_pair(uint32_t to, const Bf16* from, int bytes, uint32_t barrier,
                                     uint64_t policy) {
  const int offset = blockIdx.x % 2 * (bytes / 2);
  asm volatile(
      ONE_THREAD
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      ".L2::cache_hint [%0], [%1], %2, [%3], %4, %5;}" ::"r"(to + offset),
      "l"(from + offset / 2), "r"(bytes / 2), "r"(barrier), "h"(uint16_t{3}), "l"(policy)
      : "memory");
}
// Lanes 0 and 1 call this, and each arrives in one block of the pair.
__device__ inline void arrive_in_pair(uint32_t barrier) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
      "r"(threadIdx.x % 32)
      : "memory");
}
__device__ inline void sync_pair() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores.
__device__ inline void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kStillPending>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

__device__ inline uint64_t descriptor(const Operand& operand) {
  const uint32_t swizzle = operand.column_step == 0 ? 1U << 30 : 0;
  const uint32_t local = operand.address & 0xFFFFFF;  // above that is the block's rank in its pair
  const uint32_t low = (local >> 4) + 2 * operand.step + (operand.column_step >> 4 << 16);
  return low | uint64_t{operand.row_step >> 4 | swizzle} << 32;
}

// The instruction names each accumulator, so its text differs with the width.
#define WG_NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define WG_NAMES_64 WG_NAMES_32 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define WG_NAMES_96 WG_NAMES_64 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define WG_NAMES_128 WG_NAMES_96 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define WG_NAMES_160 WG_NAMES_128 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"
#define WG_NAMES_256                                                                             \
  WG_NAMES_160                                                                                   \
  ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103" \
  ",%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121"   \
  ",%122,%123,%124,%125,%126,%127,%128,%129"
#define WG_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define WG_SIXTEEN(i) WG_FOUR(i), WG_FOUR((i) + 4), WG_FOUR((i) + 8), WG_FOUR((i) + 12)
#define WG_SUMS_32 WG_SIXTEEN(0)
#define WG_SUMS_64 WG_SUMS_32, WG_SIXTEEN(16)
#define WG_SUMS_96 WG_SUMS_64, WG_SIXTEEN(32)
#define WG_SUMS_128 WG_SUMS_96, WG_SIXTEEN(48)
#define WG_SUMS_160 WG_SUMS_128, WG_SIXTEEN(64)
#define WG_SUMS_256 WG_SUMS_160, WG_SIXTEEN(80), WG_SIXTEEN(96), WG_SIXTEEN(112)
#define WG_PRODUCT(n, types, options)                                           \
  if constexpr (kWidth == (n)) {                                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" WG_NAMES_##n \
                 "}, %0, %1" options                                            \
                 : "+l"(left), "+l"(right), WG_SUMS_##n);                       \
  }
#define WG_BF16(n) WG_PRODUCT(n, "k16.f32.bf16.bf16", ", 1, 1, 1, 0, 0;")
#define WG_FP16(n) WG_PRODUCT(n, "k16.f32.f16.f16", ", 1, 1, 1, 0, 0;")
#define WG_FP8(n) WG_PRODUCT(n, "k32.f32.e4m3.e4m3", ", 1, 1, 1;")

// sums[64, kWidth] += a · bᵀ. Each warp has 16 rows, laid out as in warp_mma.
template <int kWidth, bool kFp8>
__device__ inline void add_product(float (&sums)[kWidth / 2], const Operand& a, const Operand& b) {
  uint64_t left = descriptor(a);
  uint64_t right = descriptor(b);
  if constexpr (kFp8) {
    static_assert(kWidth == 64 || kWidth == 128 || kWidth == 256);
    WG_FP8(64) WG_FP8(128) WG_FP8(256)
  } else {
    static_assert(kWidth % 32 == 0 && (kWidth <= 160 || kWidth == 256));
    WG_BF16(32) WG_BF16(64) WG_BF16(96) WG_BF16(128) WG_BF16(160) WG_BF16(256)
  }
}

template <int kWidth>
__device__ inline void add_fp16_product(float (&sums)[kWidth / 2], uint64_t left, uint64_t right) {
  static_assert(kWidth == 32 || kWidth == 96);
  WG_FP16(32) WG_FP16(96)
}

// Some products take their left operand from registers, which come after the accumulators.
#define WG_FIRST_20 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19"
#define WG_FIRST_32 WG_FIRST_20 ",%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WG_FIRST_36 WG_FIRST_32 ",%32,%33,%34,%35"
#define WG_FIRST_64                                                                              \
  WG_FIRST_36                                                                                    \
  ",%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58" \
  ",%59,%60,%61,%62,%63"
#define WG_FIRST_68 WG_FIRST_64 ",%64,%65,%66,%67"

// sums[64, 128] = a · bᵀ, plus the old sums if kAdds. With kByRows it is a · b, and b's column step
// leads from one of its two panels to the other.
template <bool kAdds, bool kByRows = false>
__device__ inline void register_product(float (&sums)[64], const uint32_t* a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" WG_FIRST_64
               "}, {%64,%65,%66,%67}, %68, %69, 1, 1, %70;"
               : WG_SUMS_128
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds ? 1 : 0),
                 "n"(kByRows ? 1 : 0));
}

#define WG_FROM_REGISTERS(n, rest)                                                         \
  if constexpr (kCount == (n) / 2) {                                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" WG_NAMES_##n \
                 "}, {%0,%1," rest ", 1, 1, 1, 0;"                                         \
                 : "+r"(a[0]), "+r"(a[1]), WG_SUMS_##n                                     \
                 : "r"(a[2]), "r"(a[3]), "l"(descriptor(b)));                              \
  }

// sums[64, 2 · kCount] += a · bᵀ
template <int kCount>
__device__ inline void add_register_product(float (&sums)[kCount], uint32_t* a, const Operand& b) {
  static_assert(kCount == 32 || kCount == 64 || kCount == 128);
  WG_FROM_REGISTERS(64, "%34,%35}, %36")
  WG_FROM_REGISTERS(128, "%66,%67}, %68")
  WG_FROM_REGISTERS(256, "%130,%131}, %132")
}

// The reverse of load_matrices().
__device__ inline void store_matrices(uint32_t row, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

// A warpgroup that only copies hands its registers to those that multiply.
template <int kCount>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

#else

constexpr int kCopyArrivals = 32;

__device__ inline void await_phase(uint32_t barrier, int parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra AGAIN;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
  __syncwarp();
}

__device__ inline uint64_t cache_policy(bool /*passing*/) { return 0; }
__device__ inline void expect_copies(uint32_t /*barrier*/, int /*bytes*/) {}
__device__ inline void copy_tile(uint32_t to, const Bf16* from, int bytes, uint32_t /*barrier*/,
                                 uint64_t /*policy*/) {
  for (int byte = threadIdx.x % 32 * 16; byte < bytes; byte += 32 * 16) {
    copy_16(to + byte, from + byte / 2);
  }
}
__device__ inline void copies_issued(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void publish_shared_writes() {}

// Where a row's first or second 8 columns lie, for load_matrices().
__device__ inline uint32_t row_address(const Operand& operand, int row, int column_block) {
  if (operand.column_step == 0) {
    return operand.address +
           ((row * kPanelRowBytes + ((column_block * 16) ^ (row % 8 * 16))) ^ 32 * operand.step);
  }
  return operand.address + row / 8 * operand.row_step + row % 8 * 16 +
         column_block * operand.column_step;
}

#endif

// Stops the compiler from moving uses of accumulators across the products that fill them.
template <int kCount>
__device__ inline void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
template <int kCount>
__device__ inline void pin(uint32_t (&words)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// Tells it that the next product does not read their old values.
template <int kCount>
__device__ inline void forget(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "=f"(sums[i]));
}
template <int kCount>
__device__ inline void forget(uint32_t (&words)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "=r"(words[i]));
}

}  // namespace worldgen::gpu
