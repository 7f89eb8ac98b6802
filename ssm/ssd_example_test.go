package ssm_test

import (
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/ssm"
)

// The state halves at each token, but for the third, which resets it.
func ExampleSSD() {
	ones := kiln.Ones(kiln.F32, 1, 4, 1, 1)
	y, state := ssm.SSD(ssm.SSDInputs{
		X: ones, B: ones, C: ones,
		Dt:       kiln.Ones(kiln.F32, 1, 4, 1),
		LogDecay: kiln.FromSlice([]float32{-math.Ln2, -math.Ln2, float32(math.Inf(-1)), -math.Ln2}, 1, 4, 1),
	})
	fmt.Printf("%.2f %.2f\n", kiln.Values[float32](y), state.Item())
	// Output: [1.00 1.50 1.00 1.50] 1.50
}
