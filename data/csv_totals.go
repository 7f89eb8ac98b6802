package data

import (
	"errors"
	"math"
	"slices"
	"strings"
)

var totalWords = []string{"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "итого", "合計", "合计"}

// namesTotal is quick to pass over numbers.
func namesTotal(field string) bool {
	return field != "" && field[0] >= 'A' && slices.Contains(totalWords, strings.ToLower(strings.TrimSuffix(field, ":")))
}

// refuseTotals fails if the last row sums up the others: if it alone says so, or if half of its numbers
// are sums, of more rows than would add up by chance.
func (t *tableReader) refuseTotals() error {
	const fewestAbove, fewestAboveUnnamed = 2, 4
	var numbers, sums int
	consider := func(values []float32, stride int) {
		if numbers++; endsInSum(values, stride) {
			sums++
		}
	}
	for i, in := range t.inputs {
		if in.categories == nil {
			consider(t.features[i:], len(t.inputs))
		}
	}
	if t.Target != "" {
		consider(t.targets, 1)
	}
	if t.rows > fewestAbove && slices.Equal(t.totalLines, []int{t.lastLine}) || t.rows > fewestAboveUnnamed && 2*sums >= max(numbers, 1) {
		return lineError{t.lastLine, errors.New("the last row looks like the totals of the others; delete it, or set AllowTotals")}
	}
	return nil
}

// endsInSum reports whether the last of every nth value is the sum of the others, and larger than each.
func endsInSum(values []float32, n int) bool {
	const rounding = 1e-3 // a spreadsheet sums more digits than it shows
	var sum, largest float64
	i := 0
	for ; i+n < len(values); i += n {
		if x := float64(values[i]); !math.IsNaN(x) {
			sum, largest = sum+x, max(largest, math.Abs(x))
		}
	}
	last := float64(values[i])
	return math.Abs(last) > largest && math.Abs(last-sum) <= rounding*math.Abs(last)
}
