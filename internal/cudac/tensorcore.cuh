
struct alignas(16) Quad { u32 part[4]; };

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

#define MULTIPLY(type)                                                                                      \
  INLINE Quad multiply_##type(Quad a, u32 b0, u32 b1, Quad c) {                                             \
    f32 s[4];                                                                                               \
    for (int i = 0; i < 4; i++) s[i] = __uint_as_float(c.part[i]);                                          \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "                           \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
                 : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]) : PARTS("r", a), "r"(b0), "r"(b1));       \
    for (int i = 0; i < 4; i++) c.part[i] = __float_as_uint(s[i]);                                          \
    return c;                                                                                               \
  }
MULTIPLY(bf16)
MULTIPLY(f16)

INLINE void fetch(u32 offset, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(in_shared(offset)), "l"(from), "r"(present ? 16 : 0));
}

INLINE void commit() { asm volatile("cp.async.commit_group;"); }

template <int except> INLINE void await() {
  asm volatile("cp.async.wait_group %0;" : : "n"(except) : "memory");
  __syncwarp();
}
