package cuda_test

import (
	"fmt"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/cuda"
)

// With the import, "auto" is the first NVIDIA GPU, or the CPU if there is none.
func Example() {
	d, err := kiln.OpenDevice("auto")
	if err != nil {
		panic(err)
	}
	x := kiln.FromSlice([]float32{1, 2, 3, 4}, 2, 2).To(d)
	fmt.Println(kiln.Values[float32](x.MatMul(x).Add(1)))
	// Output: [8 11 16 23]
}
