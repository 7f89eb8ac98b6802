package data

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

var (
	errMissing   = errors.New("the value is missing")
	errNotNumber = errors.New("is not a number")

	// shown matches a number as a spreadsheet shows it: a sign, a currency, the digits, and a currency or %.
	shown = regexp.MustCompile(`^([-+]?)(\p{Sc}?) ?([-+]?[\d.,' ]*\d\.?(?:[eE][-+]?\d+)?) ?([\p{Sc}%]?)$`)
	// grouped matches digits in threes, with what lies between them and any decimal mark.
	grouped = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(?:([.,' ])\d{3})+?(?:([.,])\d+)??$`)
	// typography spells the signs and spaces of numbers in ASCII.
	typography = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", "'")
)

// A number is a field without its decoration.
type number struct {
	digits   string // as strconv reads them
	mark     byte   // the decimal mark that the field implies, or 0
	doubtful bool   // its only mark might as well group thousands, as in 1,234
	unit     string // a currency, or %
}

func parseNumber(field string) (number, error) {
	if strings.Trim(field, "+-0123456789.eE") == "" && strings.Count(field, ".") <= 1 && field != "" && !strings.HasSuffix(field, "-") {
		return withMarks(field), nil // the usual case, without the time that matching takes
	}
	switch strings.ToLower(field) {
	case "", "na", "n/a", "#n/a", "nan", "null", "?":
		return number{}, errMissing
	case "true":
		return number{digits: "1"}, nil
	case "false":
		return number{digits: "0"}, nil
	}
	if strings.HasPrefix(field, "(") && strings.HasSuffix(field, ")") { // as accountants write a debt
		field = "-" + field[1:len(field)-1]
	} else if strings.HasSuffix(field, "-") {
		field = "-" + field[:len(field)-1]
	}
	parts := shown.FindStringSubmatch(typography.Replace(width.Fold.String(field)))
	if parts == nil || parts[2] != "" && parts[4] != "" {
		return number{}, errNotNumber
	}
	n := withMarks(parts[1] + parts[3])
	n.unit = parts[2] + parts[4]
	return n, nil
}

// withMarks sorts out the marks among digits. Any that make no sense stay, for strconv to refuse.
func withMarks(digits string) number {
	first, last := strings.IndexAny(digits, ".,' "), strings.LastIndexAny(digits, ".,' ")
	if first < 0 {
		return number{digits: digits}
	}
	if mark := digits[first]; first == last && (mark == '.' || mark == ',') {
		whole, rest := strings.TrimLeft(digits[:first], "+-"), digits[first+1:]
		doubtful := len(rest) == 3 && !strings.ContainsAny(rest, "eE") && whole != "" && len(whole) <= 3 && whole[0] != '0'
		return number{digits: strings.Replace(digits, ",", ".", 1), mark: mark, doubtful: doubtful}
	}
	if !grouped.MatchString(digits) {
		return number{digits: digits}
	}
	between := digits[first]
	n := number{digits: strings.ReplaceAll(digits, string(between), "")}
	switch {
	case digits[last] != between:
		n.digits, n.mark = strings.Replace(n.digits, ",", ".", 1), digits[last]
	case len(digits)-last != 4:
		n.digits = digits
	case between == '.':
		n.mark = ','
	case between == ',':
		n.mark = '.'
	}
	return n
}

func (n number) value() (float32, error) {
	value, err := strconv.ParseFloat(n.digits, 64)
	if n.unit == "%" {
		value /= 100
	}
	switch {
	case math.IsInf(float64(float32(value)), 0):
		return 0, errors.New("is too large for an f32")
	case err != nil:
		return 0, errNotNumber
	}
	return float32(value), nil
}

// numberIn returns the value of a field by itself, and whether it has one.
func numberIn(field string) (float32, bool) {
	n, err := parseNumber(field)
	if err != nil {
		return 0, false
	}
	value, err := n.value()
	return value, err == nil
}

func isNumber(field string) bool {
	_, ok := numberIn(field)
	return ok
}

// A sighting is a field with a mark, and its line.
type sighting struct {
	mark  byte
	field string
	line  int
}

// A numberReader reads the numbers of one file, which must agree on their decimal mark.
type numberReader struct {
	decimal sighting   // the number that showed the mark, or only the mark if that was given
	guesses []sighting // for each mark, the first doubtful number that was read before then
	columns []numberColumn
}

// A numberColumn is what a column's numbers have shown so far.
type numberColumn struct {
	unit     string
	large    bool // one has no unit, and is too large for a fraction
	whole    bool // one has no mark
	doubtful bool
}

func (c *numberColumn) add(n number, value float32) error {
	if n.unit != "" && c.unit != "" && n.unit != c.unit {
		return fmt.Errorf("is in another unit than the earlier %s", c.unit)
	}
	c.unit = cmp.Or(c.unit, n.unit)
	c.large = c.large || n.unit == "" && max(value, -value) > 1
	c.whole, c.doubtful = c.whole || n.mark == 0, c.doubtful || n.doubtful
	if c.unit == "%" && c.large {
		return errors.New("is in a column where only some numbers have a %")
	}
	return nil
}

// suggestsThousands reports whether three decimals would be strange here, as in 1.200 € or in 950 and 1.200.
func (c numberColumn) suggestsThousands() bool {
	return c.doubtful && (c.whole || c.unit != "" && c.unit != "%")
}

func (r *numberReader) read(field string, column, line int) (float32, error) {
	n, err := parseNumber(field)
	if n.doubtful && r.decimal.mark != 0 && n.mark != r.decimal.mark {
		n.digits, n.mark = strings.Replace(n.digits, ".", "", 1), r.decimal.mark
	}
	var value float32
	if err == nil {
		value, err = n.value()
	}
	if err == nil {
		err = r.columns[column].add(n, value)
	}
	switch {
	case errors.Is(err, errMissing):
		return float32(math.NaN()), err
	case err != nil:
		return 0, fmt.Errorf("%.40q %w", field, err)
	}
	return value, r.note(sighting{n.mark, field, line}, n.doubtful)
}

func (r *numberReader) note(s sighting, doubtful bool) error {
	switch {
	case s.mark == 0 || s.mark == r.decimal.mark:
	case doubtful:
		if !slices.ContainsFunc(r.guesses, func(guess sighting) bool { return guess.mark == s.mark }) {
			r.guesses = append(r.guesses, s)
		}
	case r.decimal.mark == 0:
		r.decimal = s
	case r.decimal.field == "":
		return fmt.Errorf("%q does not have the decimal mark %q", s.field, r.decimal.mark)
	default:
		return fmt.Errorf("%q and %q in line %d have different decimal marks", s.field, r.decimal.field, r.decimal.line)
	}
	return nil
}

// finish reports whether a thousands separator was taken for the decimal mark, which only a later number
// showed. If none did, it refuses to guess. Only among commas, which the countries of 1.000 seldom
// use, does a point need a further reason to be in doubt.
func (r *numberReader) finish(separator rune) (misread bool, err error) {
	pointInDoubt := separator != ',' || slices.ContainsFunc(r.columns, numberColumn.suggestsThousands)
	for _, guess := range r.guesses {
		if r.decimal.mark == 0 && (guess.mark == ',' || pointInDoubt) {
			return false, lineError{guess.line, fmt.Errorf("the %q in %q may be a decimal mark or a thousands separator; set Decimal", guess.mark, guess.field)}
		}
		misread = misread || r.decimal.mark != 0 && guess.mark != r.decimal.mark
	}
	return misread, nil
}
