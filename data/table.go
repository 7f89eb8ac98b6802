package data

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// A Table is a dataset of rows, each with its F32 features [Width], then its class as an I32 if there is
// a Label, then an F32 if there is a Target.
//
// Its other fields say how a row became numbers. Keep them with a model, as JSON for instance, and read
// later files with [CSVOptions.Like].
type Table struct {
	Dataset[Example] `json:"-"`

	Features []Feature
	Classes  []string
}

// A Feature is a column of inputs.
type Feature struct {
	Name string
	// Categories are the values of a column of text. It gives an input for each: 1 for the row's, and else 0.
	Categories []string `json:",omitempty"`
	// A number x becomes (x - Mean) / Deviation, unless Deviation is 0.
	Mean, Deviation float64 `json:",omitempty"`
}

// Width returns how many inputs a row has.
func (t Table) Width() (width int) {
	for _, f := range t.Features {
		width += max(len(f.Categories), 1)
	}
	return width
}

// standardize sets a feature's mean and deviation from every nth value, but for those that are missing.
func (f *Feature) standardize(values []float32, n int) {
	var count, squares float64
	for i := 0; i < len(values); i += n {
		if x := float64(values[i]); !math.IsNaN(x) {
			count++
			step := x - f.Mean
			f.Mean += step / count
			squares += step * (x - f.Mean)
		}
	}
	f.Deviation = cmp.Or(math.Sqrt(squares/max(count, 1)), 1)
}

// encoded turns rows with a number for each feature into inputs. It does so as they are read, since a
// column may have many categories.
func (t Table) encoded(rows Dataset[Example]) Dataset[Example] {
	if !slices.ContainsFunc(t.Features, func(f Feature) bool { return len(f.Categories) > 0 || f.Deviation != 0 }) {
		return rows
	}
	features, width := slices.Clone(t.Features), t.Width()
	return Map(rows, func(row Example) (Example, error) {
		inputs, at := make([]float32, width), 0
		for i, x := range Values[float32](row[0]) {
			switch f := features[i]; {
			case len(f.Categories) > 0:
				if x >= 0 {
					inputs[at+int(x)] = 1
				}
			case f.Deviation != 0:
				inputs[at] = float32((float64(x) - f.Mean) / f.Deviation)
			default:
				inputs[at] = x
			}
			at += max(len(features[i].Categories), 1)
		}
		return append(Example{ArrayOf(inputs)}, row[1:]...), nil
	}).noting("features", checksumOf(fmt.Append(nil, features)).String())
}
