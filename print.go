package kiln

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
)

const (
	printedWhole = 1000 // the most elements that are all printed
	printedEdge  = 3    // how many are printed at each end of an axis otherwise
)

// String evaluates t and returns its dtype, shape and elements, leaving out the
// middle of a large one. In place of elements that cannot be had, it says why.
func (t *Tensor) String() string { return t.text("") }

// Format lets fmt print the elements with a verb of their type, as in %.2f or
// %d. With %v and %s it prints String.
func (t *Tensor) Format(f fmt.State, verb rune) {
	format := fmt.FormatString(f, verb)
	if strings.ContainsRune("vsq", verb) {
		fmt.Fprintf(f, format, t.String())
	} else {
		fmt.Fprint(f, t.text(format))
	}
}

// String returns that of the variable's value.
func (v *Var) String() string {
	if v == nil || v.like == nil {
		return "<nil>"
	}
	return v.Value().String()
}

// text with a format is only the elements, so that a scalar prints as a number does.
func (t *Tensor) text(format string) string {
	if t == nil {
		return "<nil>"
	}
	if err := Eval(t); err != nil {
		return t.describe() + " (" + err.Error() + ")"
	}
	if t.Size() == 0 {
		return t.describe() + " []"
	}
	p := printer{tensor: t, format: format}
	t.read(func(data []byte) {
		p.data = data
		p.print(0, 0) // to find the widest element
		p.out.Reset()
		p.print(0, 0)
	})
	if format != "" {
		return p.out.String()
	}
	if t.Rank() > 1 {
		return t.describe() + "\n" + p.out.String()
	}
	return t.describe() + " " + p.out.String()
}

type printer struct {
	tensor *Tensor
	format string // of an element, or "" for the default
	data   []byte
	width  int
	out    strings.Builder
}

// print writes subtensor number index of those that start at the axis.
func (p *printer) print(axis, index int) {
	rank := p.tensor.Rank()
	if axis == rank {
		text := p.element(index)
		if rank > 1 {
			p.width = max(p.width, len(text))
			p.out.WriteString(strings.Repeat(" ", p.width-len(text)))
		}
		p.out.WriteString(text)
		return
	}
	separator := " "
	if axis < rank-1 {
		separator = strings.Repeat("\n", rank-1-axis) + strings.Repeat(" ", axis+1)
	}
	extent := p.tensor.shape()[axis]
	p.out.WriteByte('[')
	for i := 0; i < extent; i++ {
		if i > 0 {
			p.out.WriteString(separator)
		}
		if i == printedEdge && extent > 2*printedEdge && p.tensor.Size() > printedWhole {
			p.out.WriteString("..." + separator)
			i = extent - printedEdge
		}
		p.print(axis+1, index*extent+i)
	}
	p.out.WriteByte(']')
}

func (p *printer) element(index int) string {
	t := p.tensor.DType()
	data := p.data[index*t.Size():]
	text := func(usual string, value any) string { return fmt.Sprintf(cmp.Or(p.format, usual), value) }
	switch t {
	case Bool:
		return text("%t", data[0] != 0)
	case I64:
		return text("%d", int64(binary.LittleEndian.Uint64(data)))
	case U8, I32:
		return text("%d", int(decode(t, data)))
	case C64, C128:
		part := t.Part()
		return text("%.6g", complex(decode(part, data), decode(part, data[part.Size():])))
	case F16, BF16:
		return text("%.4g", decode(t, data))
	}
	return text("%.6g", decode(t, data))
}
