package ssm

import "github.com/kiln/kiln/kernel"

// ssdStep is the recurrence itself for a single token, which streams through
// the state once, as it lies in memory. All the token's rows write before any reads.
func ssdStep(k *kernel.Builder, in ssdOperands[kernel.Buffer], y, state *kernel.Buffer) {
	s, dtype := ssdSizesOf(in.x.Shape(), in.b.Shape()), state.DType()
	const ahead = 8         // rows
	rows := max(s.width, 1) // of a head's state, for each task
	launch := k.Parallel
	if k.OnGPU() {
		// A few heads could not fill the card, and many rows are too many tasks to start.
		const manyRows = 1 << 13
		if rows = 1; s.batch*s.heads*s.width >= manyRows && s.width%ahead == 0 {
			rows = ahead
		}
		// Wide threads have a whole row's loads in flight at once.
		launch = func(grid []int, body func(kernel.Index)) {
			k.Groups(kernel.Group{Grid: grid, Subgroups: 1, ThreadLanes: gpuThreadLanes}, func(at kernel.Index, _ kernel.Value) { body(at) })
		}
	}
	launch([]int{s.batch, s.heads, ceilDiv(s.width, rows)}, func(at kernel.Index) {
		sequence, first, head, top := at[0], k.Int(0), at[1], at[2].Mul(rows)
		group := head.Div(s.headsPerGroup())
		if k.OnGPU() && rows > 1 {
			k.For(0, rows, func(p kernel.Value) {
				k.Across(s.size, func(n kernel.Value) { in.state.PrefetchAnywhere(sequence, head, top.Add(p), n) })
			})
		}
		stage := func(from *kernel.Buffer, which, left kernel.Value, count int) func(r, i kernel.Value) kernel.Value {
			load := func(r, i kernel.Value) kernel.Value { return from.Load(sequence, r, which, left.Add(i)).Cast(dtype) }
			if rows == 1 { // then nothing is used twice
				return load
			}
			staged := k.Local(dtype, s.length, count)
			k.For(0, s.length, func(r kernel.Value) {
				k.Across(count, func(i kernel.Value) { staged.Store(load(r, i), r, i) })
			})
			return func(r, i kernel.Value) kernel.Value { return staged.Load(r, i) }
		}
		x, read, kept := stage(in.x, head, top, rows), k.Local(dtype, s.length, rows), k.Local(dtype, s.size)
		b, c := stage(in.b, group, k.Int(0), s.size), stage(in.c, group, k.Int(0), s.size)
		decay := decayOf(in.logDecay.Load(sequence, first, head).Cast(dtype))
		dt := in.dt.Load(sequence, first, head).Cast(dtype)
		k.For(0, rows, func(p kernel.Value) {
			weights := make([]kernel.Value, s.length)
			for r := range weights {
				weights[r] = x(k.Int(r), p).Mul(dt)
			}
			read.Store(k.Fold(s.size, k.Const(dtype, 0), addValues, func(n kernel.Value) kernel.Value {
				h := b(first, n).Mul(weights[0])
				for r := 1; r < s.length; r++ {
					h = b(k.Int(r), n).MulAdd(weights[r], h)
				}
				if in.state != nil {
					in.state.Prefetch(sequence, head, top.Add(p).Add(ahead), n)
					h = in.state.Load(sequence, head, top.Add(p), n).Cast(dtype).MulAdd(decay, h)
				}
				state.Store(h, sequence, head, top.Add(p), n)
				if s.length > 1 {
					kept.Store(h, n)
				}
				return h.Mul(c(first, n))
			}), first, p)
			for r := 1; r < s.length; r++ {
				read.Store(k.Fold(s.size, k.Const(dtype, 0), addValues, func(n kernel.Value) kernel.Value {
					return kept.Load(n).Mul(c(k.Int(r), n))
				}), k.Int(r), p)
			}
		})
		k.For(0, s.length, func(r kernel.Value) {
			k.Across(rows, func(p kernel.Value) {
				sum := read.Load(r, p)
				if in.d != nil {
					sum = x(r, p).MulAdd(in.d.Load(head).Cast(dtype), sum)
				}
				y.Store(sum, sequence, r, head, top.Add(p))
			})
		})
	})
}

func addValues(a, b kernel.Value) kernel.Value { return a.Add(b) }
