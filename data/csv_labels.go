package data

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// folded returns the same for names that a person would take for the same.
func folded(name string) string { return strings.ToLower(norm.NFKC.String(strings.TrimSpace(name))) }

// A labelReader numbers the classes of a label, or the categories of a feature.
type labelReader struct {
	classes []string
	numbers []int32 // of the labels that were added; -1 for a missing one

	fixed   bool
	byName  map[string]int32
	similar map[string]string // a class by its folded name, with the line that it first had
}

// newLabelReader takes the only classes that are allowed, or nil.
func newLabelReader(classes []string) (labelReader, error) {
	l := labelReader{classes: classes, fixed: classes != nil, byName: map[string]int32{}, similar: map[string]string{}}
	for i, class := range classes {
		if l.byName[className(class)] = int32(i); len(l.byName) <= i {
			return l, fmt.Errorf("the class %q is listed twice", class)
		}
	}
	return l, nil
}

var wholeWithFraction = regexp.MustCompile(`^(-?\d+)[.,]0$`)

// className undoes what programs do to a name: macOS splits off its accents, and pandas writes 1 as 1.0.
func className(label string) string {
	return wholeWithFraction.ReplaceAllString(norm.NFC.String(label), "$1")
}

func (l *labelReader) add(label string, line int) error {
	number, found := l.byName[label]
	if !found {
		label = className(label)
		number, found = l.byName[label]
	}
	if !found {
		key := strings.TrimSuffix(folded(label), ".")
		switch {
		case label == "":
			l.numbers = append(l.numbers, -1)
			return errMissing
		case l.fixed:
			return fmt.Errorf("%.40q is not one of the %d allowed values, such as %.40q", label, len(l.classes), l.classes[:min(len(l.classes), 5)])
		case l.similar[key] != "":
			return fmt.Errorf("%q is nearly %s; spell them alike, or list the values", label, l.similar[key])
		}
		number, l.classes = int32(len(l.classes)), append(l.classes, label)
		l.byName[label], l.similar[key] = number, fmt.Sprintf("%q in line %d", label, line)
	}
	l.numbers = append(l.numbers, number)
	return nil
}

// finish sorts the classes, as numbers if they all are, so that the order of the rows does not matter.
func (l *labelReader) finish() {
	if l.fixed {
		return
	}
	slices.Sort(l.classes)
	if !slices.ContainsFunc(l.classes, func(class string) bool { return !isNumber(class) }) {
		value := func(class string) float32 {
			value, _ := numberIn(class)
			return value
		}
		slices.SortStableFunc(l.classes, func(a, b string) int { return cmp.Compare(value(a), value(b)) })
	}
	renumbered := make([]int32, len(l.classes))
	for i, class := range l.classes {
		renumbered[l.byName[class]] = int32(i)
	}
	for i, number := range l.numbers {
		if number >= 0 {
			l.numbers[i] = renumbered[number]
		}
	}
}
