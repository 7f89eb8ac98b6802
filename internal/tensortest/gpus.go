//go:build !wasm

package tensortest

import (
	_ "github.com/kiln/kiln/device/webgpu"     // so that tests can select it
	_ "github.com/kiln/kiln/internal/cudatest" // likewise, with CUDA's stand-ins
)
