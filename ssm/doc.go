// Package ssm provides state-space layers: the [Mamba2] block and the two fused operations it is
// made of, [CausalConv] and [SSD]. It uses only Kiln's public API.
//
// State is explicit. Every pass takes the state before its first token, nil for the start of a
// sequence, and returns the state after its last, so a sequence may be fed in any pieces and
// gradients flow through the state.
//
// Shapes are written with these letters:
//
//	B  batch                  H  heads
//	T  tokens                 P  head width (headdim)
//	D  model width (d_model)  N  state size (d_state)
//	E  inner width, H·P       G  groups of heads that share B and C (ngroups)
//	C  convolution channels   K  convolution width (d_conv)
package ssm
