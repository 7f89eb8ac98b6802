// Package kernel is the language that Kiln's kernels are written in.
//
// A kernel is a Go function that describes a computation to a [Builder]. It
// runs when a plan is made, with shapes and the target known, so Go's own if
// and for specialise the code, while [Builder.If] and [Builder.For] happen at
// run time. It may run more than once and must depend only on its arguments.
//
// # Two levels
//
// [Builder.Each] says what to compute at one position. Kiln spreads positions
// over threads and vector lanes, and conditions, loops and indices may differ
// from one position to the next.
//
// [Builder.Parallel] gives a kernel its own schedule: it deals out tasks, and
// each task uses vectors ([Builder.Across], [Builder.Lane]), registers
// ([Builder.Var]), scratch memory ([Builder.Local]) and tile products.
//
// Each call of either is one launch. Launches run in order, and pass data to
// one another through [Builder.Temp].
//
// # GPUs
//
// Both levels run on a GPU as they are, with a subgroup of 32 threads for a
// vector. For more speed, [Builder.Groups] gives each task several subgroups,
// which share its Local memory and meet at a [Builder.Barrier]. There a [Matrix]
// names a rectangle of a buffer, [Builder.Copy] brings it on chip in the
// background, and a [Tile] sums products in registers, on tensor cores if the
// device has them. The device "cpu:simt" runs such schedules without a GPU, and
// turns a missing barrier or wait into NaNs.
//
// # Buffers and fusion
//
// A [Buffer] is indexed by position, never by address. An op's input may be a
// view, or an expression that is computed as it is loaded, and a store to an
// output may run the ops that follow. So inputs can only be loaded, outputs
// can only be stored, and every element of an output must be stored.
//
// # Safety
//
// Every index is either proved to be in range or checked when the kernel runs.
// Proofs follow sums and multiples of loop counters, their Div, Mod, Min and
// Max, and the comparisons of enclosing Ifs. A bad index or a zero divisor
// touches nothing and fails the op with an error that names it.
package kernel
