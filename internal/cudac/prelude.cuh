typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__

constexpr u32 everyone = 0xffffffff;
extern __shared__ __align__(1024) char shared[];

// Unlike ?:, this evaluates both sides, as shuffles need.
template <class T> INLINE T pick(bool first, T a, T b) { return first ? a : b; }

INLINE f32 from_half(i32 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((u16)bits));
  return x;
}

INLINE i32 to_half(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

INLINE i32 pack_bf16(f32 low, f32 high) {
  i32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" : : "l"(p)); }

// From Hopper on, a kernel may start while the one before it still runs. This waits
// for that one's results, and lets the next start. It returns whether to go on.
INLINE bool begin(const u64* status, u64 tag) {
  const bool failed = status && *status - 1 < tag - 1;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  return !failed;
}

// Whether this thread stores, and no higher one stores at the same index.
INLINE bool wins(i64 index, bool stores) {
  const u32 thread = threadIdx.x % 32;
  const i64 below = __shfl_up_sync(everyone, index, 1);
  if (__all_sync(everyone, thread == 0 || below < index)) return stores;
  const u32 rivals = __match_any_sync(everyone, index) & __ballot_sync(everyone, stores);
  return rivals >> thread == 1;
}

// N elements of type E that move at once, held in words of type W.
template <class E, class W, int N> struct alignas(N * sizeof(E) < 16 ? N * sizeof(E) : 16) Pack {
  static constexpr int per_word = sizeof(W) / sizeof(E);
  W words[N / per_word];
  static INLINE bool fits(const E* p) { return (u64)p % alignof(Pack) == 0; }
  INLINE W get(int i) const { return (E)(words[i / per_word] >> i % per_word * 8 * sizeof(E)); }
  INLINE void put(int i, E x) { words[i / per_word] |= (W)x << i % per_word * 8 * sizeof(E); }
  INLINE void load(const E* p) { *this = *(const Pack*)p; }
  INLINE void store_local(E* p) const { *(Pack*)p = *this; }
  // The compiler would split a plain assignment to global memory into words.
  INLINE void store(E* p) const {
    if constexpr (sizeof(Pack) < 8) {
      store_local(p);
    } else if constexpr (sizeof(Pack) == 8) {
      __stwb((uint2*)p, *(const uint2*)words);
    } else {
      for (int i = 0; i < sizeof(Pack) / 16; i++) __stwb((uint4*)p + i, ((const uint4*)words)[i]);
    }
  }
};
