package ssm

import (
	"fmt"
	"math"
)

// Mamba2Config describes a [Mamba2] block. Start from [DefaultMamba2Config]. Comments and error
// messages use the names that the official implementation gives these options.
type Mamba2Config struct {
	Width     int        // d_model
	Expand    int        // expand: the inner width as a multiple of Width
	HeadWidth int        // headdim
	StateSize int        // d_state
	Groups    int        // ngroups
	ConvWidth int        // d_conv
	Bias      bool       // bias: whether the two projections have one
	ConvBias  bool       // conv_bias
	DtLimit   [2]float64 // dt_limit: step sizes are clamped to this range

	// These matter only for initialisation.
	DtRange [2]float64 // dt_min and dt_max: step sizes start log-uniform in this range
	DtFloor float64    // dt_init_floor
	ARange  [2]float64 // A_init_range: decay rates start uniform in this range
}

// DefaultMamba2Config returns the official defaults for a block of the given width.
func DefaultMamba2Config(width int) Mamba2Config {
	return Mamba2Config{
		Width: width, Expand: 2, HeadWidth: 64, StateSize: 128, Groups: 1, ConvWidth: 4,
		ConvBias: true, DtLimit: [2]float64{0, math.Inf(1)},
		DtRange: [2]float64{0.001, 0.1}, DtFloor: 1e-4, ARange: [2]float64{1, 16},
	}
}

// maxSize keeps the products of sizes from overflowing.
const maxSize = 1 << 20

// Validate reports why no block can be built from c.
func (c Mamba2Config) Validate() error {
	for _, size := range []struct {
		name  string
		value int
	}{
		{"d_model", c.Width}, {"expand", c.Expand}, {"headdim", c.HeadWidth},
		{"d_state", c.StateSize}, {"ngroups", c.Groups}, {"d_conv", c.ConvWidth},
	} {
		if size.value < 1 || size.value > maxSize {
			return fmt.Errorf("%s is %d, but must be between 1 and %d", size.name, size.value, maxSize)
		}
	}
	ordered := func(r [2]float64) bool { return 0 <= r[0] && r[0] <= r[1] }
	switch {
	case c.inner()%c.HeadWidth != 0:
		return fmt.Errorf("headdim %d does not divide the inner width %d (expand %d × d_model %d)", c.HeadWidth, c.inner(), c.Expand, c.Width)
	case c.heads()%c.Groups != 0:
		return fmt.Errorf("ngroups %d does not divide the %d heads", c.Groups, c.heads())
	case !ordered(c.DtLimit):
		return fmt.Errorf("dt_limit %v is not a range of non-negative numbers", c.DtLimit)
	case !ordered(c.DtRange) || c.DtRange[0] == 0:
		return fmt.Errorf("dt_min and dt_max %v are not a range of positive numbers", c.DtRange)
	case !ordered(c.ARange) || c.ARange[0] == 0:
		return fmt.Errorf("the decay rates in A_init_range %v are not a range of positive numbers", c.ARange)
	}
	return nil
}

func (c Mamba2Config) inner() int    { return c.Expand * c.Width }
func (c Mamba2Config) heads() int    { return c.inner() / c.HeadWidth }
func (c Mamba2Config) channels() int { return c.inner() + 2*c.Groups*c.StateSize }
