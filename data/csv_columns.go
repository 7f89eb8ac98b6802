package data

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

var (
	separatorLine = regexp.MustCompile(`^(?i:"?sep=(.)"?)$`) // which is meant for Excel
	quotedText    = regexp.MustCompile(`"[^"]*("|$)`)
)

func (t *tableReader) newRecordReader(r io.Reader) (*csv.Reader, error) {
	text := bufio.NewReaderSize(r, bufferSize)
	first, blanks := "", 0
	for ; strings.TrimSpace(first) == "" || blanks <= t.SkipLines; blanks++ {
		var err error
		if first, err = text.ReadString('\n'); err == io.EOF {
			if t.SkipLines > 0 {
				return nil, fmt.Errorf("nothing follows the %d lines that are skipped", t.SkipLines)
			}
			return nil, errors.New("the file is empty")
		} else if err != nil {
			return nil, err
		}
		if match := separatorLine.FindStringSubmatch(strings.TrimSuffix(first, "\n")); match != nil {
			t.Separator, first = cmp.Or(t.Separator, []rune(match[1])[0]), ""
		}
	}
	for _, separator := range "\t;|," {
		if t.Separator == 0 && strings.ContainsRune(quotedText.ReplaceAllString(first, ""), separator) {
			t.Separator = separator
		}
	}
	// Empty lines stand for those that were passed over, to keep the count.
	records := csv.NewReader(io.MultiReader(strings.NewReader(strings.Repeat("\n", blanks-1)+first), text))
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = cmp.Or(t.Separator, ','), -1, true
	records.TrimLeadingSpace = records.Comma != '\t' // or an empty field would vanish
	return records, nil
}

// An inputColumn is where a feature is read from.
type inputColumn struct {
	Feature
	column     int
	categories *labelReader // nil for numbers
}

func (t *tableReader) findColumns() (err error) {
	find := func(names ...string) (columns []int) {
		for _, name := range names {
			column, failure := columnNamed(t.Header, name)
			columns, err = append(columns, column), cmp.Or(err, failure)
		}
		return columns
	}
	t.labelColumn, t.targetColumn, t.numbers.columns = -1, -1, make([]numberColumn, len(t.Header))
	if t.Label != "" {
		t.labelColumn = find(t.Label)[0]
	}
	if t.Target != "" {
		t.targetColumn = find(t.Target)[0]
	}
	if t.Like != nil {
		for _, f := range t.Like.Features {
			err = cmp.Or(err, t.addInput(f, find(f.Name)[0], len(f.Categories) > 0))
		}
		return err
	}
	columns, categorical, ignored := find(t.Features...), find(t.Categorical...), find(t.Ignore...)
	for column, name := range t.Header {
		// A column with no name holds the numbers of the rows, or nothing.
		if t.Features == nil && name != "" && column != t.labelColumn && column != t.targetColumn {
			columns = append(columns, column)
		}
	}
	for _, column := range columns {
		if !slices.Contains(ignored, column) {
			err = cmp.Or(err, t.addInput(Feature{Name: t.Header[column]}, column, slices.Contains(categorical, column)))
		}
	}
	for _, column := range categorical {
		if err == nil && !slices.Contains(columns, column) {
			err = fmt.Errorf("the column %q is Categorical, but is not among the features", t.Header[column])
		}
	}
	if err == nil && t.inputs == nil {
		return fmt.Errorf("the columns %q leave none for the features; if that is a title, set SkipLines", t.Header)
	}
	return err
}

func (t *tableReader) addInput(f Feature, column int, categorical bool) error {
	t.inputs = append(t.inputs, inputColumn{Feature: f, column: column})
	if !categorical {
		return nil
	}
	categories, err := newLabelReader(f.Categories)
	t.inputs[len(t.inputs)-1].categories = &categories
	return err
}

// columnNamed prefers the column whose name is spelt exactly so.
func columnNamed(header []string, name string) (int, error) {
	for _, matches := range []func(string) bool{
		func(heading string) bool { return heading == name },
		func(heading string) bool { return folded(heading) == folded(name) },
	} {
		if column := slices.IndexFunc(header, matches); column >= 0 {
			if slices.ContainsFunc(header[column+1:], matches) {
				return 0, fmt.Errorf("more than one column is named %q", name)
			}
			return column, nil
		}
	}
	return 0, fmt.Errorf("there is no column %q among %.40q; the first line must name the columns, or else set SkipLines or Header", name, header[:min(len(header), 20)])
}
