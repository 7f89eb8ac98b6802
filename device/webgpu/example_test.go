package webgpu_test

import (
	"fmt"
	"log"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/webgpu"
)

func Example() {
	d, err := kiln.OpenDevice("auto") // a GPU if there is one; "webgpu" insists
	if err != nil {
		log.Fatal(err)
	}
	x := kiln.Arange(kiln.F32, 6).Reshape(2, 3).To(d)
	fmt.Println(x.MatMul(x.T()))
	// Output:
	// f32[2 2]
	// [[ 5 14]
	//  [14 50]]
}
