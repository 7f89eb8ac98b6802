
struct alignas(16) Quad { u32 part[4]; };
struct alignas(8) Pair { u32 part[2]; };

INLINE u32 in_shared(u32 offset) { return (u32)__cvta_generic_to_shared(shared) + offset; }

INLINE i32 pack_f16(f32 low, f32 high) {
  i32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

INLINE f32 rough_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE f32 rough_inverse(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#define PARTS(mode, q) mode(q.part[0]), mode(q.part[1]), mode(q.part[2]), mode(q.part[3])

// Being volatile keeps it between the barriers and waits that order it after stores.
template <bool transposed> INLINE Quad load_blocks(u32 offset) {
  Quad q;
  if constexpr (transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : PARTS("=r", q) : "r"(in_shared(offset)));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : PARTS("=r", q) : "r"(in_shared(offset)));
  return q;
}

// Sums stay in untyped registers: casting them to floats and back takes NVRTC many seconds.
#define MULTIPLY(name, depth, type)                                                       \
  INLINE Quad name(Quad a, u32 b0, u32 b1, Quad c) {                                      \
    asm volatile("mma.sync.aligned.m16n8k" #depth ".row.col.f32." #type "." #type ".f32 " \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                  \
                 : PARTS("+r", c) : PARTS("r", a), "r"(b0), "r"(b1));                     \
    return c;                                                                             \
  }
MULTIPLY(multiply_bf16, 16, bf16)
MULTIPLY(multiply_f16, 16, f16)
MULTIPLY(multiply_tf32_bits, 8, tf32)

// The instruction takes a lane's two columns to be four apart, in both factors, which changes no sum.
INLINE Quad multiply_tf32(Quad a, f32 b0, f32 b1, Quad c) {
  return multiply_tf32_bits(Quad{{a.part[0], a.part[2], a.part[1], a.part[3]}}, __float_as_uint(b0), __float_as_uint(b1), c);
}

INLINE void fetch(u32 offset, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(in_shared(offset)), "l"(from), "r"(present ? 16 : 0));
}

INLINE void commit() { asm volatile("cp.async.commit_group;"); }

template <int except> INLINE void await() {
  asm volatile("cp.async.wait_group %0;" : : "n"(except) : "memory");
  __syncwarp();
}

// No use of a pinned value moves past this point, or past the waits beside it.
INLINE void pin(f32& x) { asm volatile("" : "+f"(x)); }
INLINE void pin(Quad q) { asm volatile("" : : PARTS("r", q)); }

INLINE u64 descriptor(u32 address, u64 fields) { return fields >> 32 << 32 | (u32)fields + in_shared(0) / 16 + address; }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int except> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(except) : "memory"); }

// Teams read shared memory by another route than threads store to it.
INLINE void publish_to_teams() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <bool transposed> INLINE void store_blocks(u32 offset, Quad q) {
  if constexpr (transposed)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0,%1,%2,%3};" : : PARTS("r", q), "r"(in_shared(offset)) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};" : : PARTS("r", q), "r"(in_shared(offset)) : "memory");
}
