// Package kiln is a tensor library with automatic differentiation, whose
// kernels are compiled at run time.
//
// # Tensors
//
// A [Tensor] is immutable and lazy. An op checks its operands and records what
// to compute; reading a value plans all that is pending, fuses it into few
// kernels and runs them. Ops have NumPy's names and broadcasting, and a
// negative axis counts from the end.
//
// # State and gradients
//
// A [Var] is the only thing that changes. Model code reads and writes
// variables, and draws random numbers, through a [Scope], which also takes
// gradients. [Compile] turns a function of a scope into one that replays a
// fixed plan. [Apply] runs an op of your own.
//
// # Errors
//
// Misuse of shapes or dtypes panics with an [*Error] at the call that makes
// it. Bad data, such as an index out of range, panics in the same way at the
// read, write or compiled call that meets it. [Try] turns either into an error.
package kiln
