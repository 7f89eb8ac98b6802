package data

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// CSVOptions say how to read a table. Names of columns match in any case.
type CSVOptions struct {
	Label  string // the column that names each row's class
	Target string // the column of numbers to predict
	// Classes fixes the classes and their order. By default they are the labels that occur, sorted.
	Classes []string

	Features    []string // the columns of inputs: by default all others that have a name
	Ignore      []string // columns that are no inputs, such as an id
	Categorical []string // the features that are text; see [Feature]
	Standardize bool     // give each feature that is a number a mean of 0 and a deviation of 1
	// Like stands for the last five options. Rows become numbers just as they did in this table, as those
	// of a test set, or those to be predicted, must.
	Like *Table
	// AllowMissing reads a number that is empty, NA, N/A, #N/A, NaN, null or ? as NaN, and an empty
	// category as zeros. By default a missing feature is an error.
	AllowMissing bool
	// AllowTotals takes the last row for data even if it looks like a row of totals.
	AllowTotals bool

	SkipLines int      // how many lines come before the table, such as a title
	Header    []string // names the columns of a file that has no header line
	// Separator lies between fields. By default it is the first of tab, semicolon, bar and comma that
	// the first line has.
	Separator rune
	// Decimal is '.' or ','. By default it is whichever the file uses, and an error if that is in doubt.
	Decimal rune
	// Encoding is that of a file that is neither UTF-8 nor UTF-16 with a byte-order mark, such as
	// charmap.Windows1252 of golang.org/x/text.
	Encoding encoding.Encoding
}

func (o CSVOptions) validate() error {
	switch {
	case !slices.Contains([]rune{0, '.', ','}, o.Decimal):
		return fmt.Errorf("the decimal mark is %q, but must be '.' or ','", o.Decimal)
	case o.SkipLines < 0:
		return fmt.Errorf("SkipLines is %d, which is negative", o.SkipLines)
	case o.Like != nil && (o.Standardize || slices.Concat(o.Classes, o.Features, o.Ignore, o.Categorical) != nil):
		return errors.New("with Like, leave out Classes, Features, Ignore, Categorical and Standardize, which that table gives")
	case o.Like != nil && len(o.Like.Features) == 0:
		return errors.New("the table of Like has no features")
	}
	return nil
}

// CSV reads a table, which may be gzipped (.gz), into memory. Numbers may be written as a spreadsheet
// shows them: 1,234.50, 1 234,50 €, ($7), 12% or TRUE.
func CSV(path string, options CSVOptions) (Table, error) {
	if err := options.validate(); err != nil {
		return Table{}, err
	}
	f, err := namedFile(path)
	if err != nil {
		return Table{}, err
	}
	t := tableReader{CSVOptions: options}
	if err := f.read(t.read); errors.Is(err, errNotUTF8) {
		return Table{}, fmt.Errorf("%w, or set Encoding", err)
	} else if err != nil {
		return Table{}, err
	}
	if t.misread {
		options.Decimal = rune(t.numbers.decimal.mark)
		return CSV(path, options)
	}
	return t.table(f.name), nil
}

type tableReader struct {
	CSVOptions
	inputs                    []inputColumn
	labelColumn, targetColumn int

	numbers           numberReader
	misread           bool // some numbers were read before their decimal mark was known, and wrongly
	rows              int
	features, targets []float32
	labels            labelReader
	lastLine          int
	totalLines        []int // of the first rows that have a word such as Total
}

func (t *tableReader) read(r io.Reader) error {
	if t.Encoding != nil {
		r = transform.NewReader(r, unicode.BOMOverride(t.Encoding.NewDecoder()))
	}
	records, err := t.newRecordReader(newTextReader(r))
	if err != nil {
		return err
	}
	t.Separator, t.numbers = records.Comma, numberReader{decimal: sighting{mark: byte(t.Decimal)}}
	if t.Like != nil {
		t.Classes = t.Like.Classes
	}
	if t.labels, err = newLabelReader(t.Classes); err != nil {
		return err
	}
	for {
		record, err := records.Read()
		var malformed *csv.ParseError
		switch {
		case errors.Is(err, io.EOF) && t.rows == 0:
			return errors.New("the table has no rows")
		case errors.Is(err, io.EOF):
			if t.misread, err = t.numbers.finish(t.Separator); err != nil || t.misread || t.AllowTotals {
				return err
			}
			return t.refuseTotals()
		case errors.As(err, &malformed):
			return lineError{malformed.StartLine, malformed.Err}
		case err != nil:
			return err
		}
		line, _ := records.FieldPos(0)
		if err := t.add(record, line); err != nil {
			return lineError{line, err}
		}
	}
}

func (t *tableReader) add(record []string, line int) error {
	for i := range record {
		record[i] = strings.TrimSpace(record[i])
	}
	switch {
	case !slices.ContainsFunc(record, func(field string) bool { return field != "" }):
		return nil
	case t.Header == nil:
		if t.Header = slices.Clone(record); t.Label == "" && t.Target == "" && t.Features == nil && t.Like == nil && slices.ContainsFunc(record, isNumber) {
			return errors.New("the first line has numbers where the names of the columns should be; set Header if the file has none")
		}
		return t.findColumns()
	case t.inputs == nil:
		if err := t.findColumns(); err != nil {
			return err
		}
	}
	if len(record) != len(t.Header) {
		return fmt.Errorf("the row has %d fields separated by %q, but the header has %d", len(record), t.Separator, len(t.Header))
	}
	return t.addRow(record, line)
}

func (t *tableReader) addRow(record []string, line int) error {
	inColumn := func(column int, err error) error { return fmt.Errorf("column %q: %w", t.Header[column], err) }
	for _, in := range t.inputs {
		if err := t.addFeature(in, record[in.column], line); err != nil {
			return inColumn(in.column, err)
		}
	}
	if t.Label != "" {
		if err := t.labels.add(record[t.labelColumn], line); err != nil {
			return inColumn(t.labelColumn, err)
		}
	}
	if t.Target != "" {
		value, err := t.numbers.read(record[t.targetColumn], t.targetColumn, line)
		if errors.Is(err, errNotNumber) {
			err = fmt.Errorf("%w; a column of classes is a Label, not a Target", err)
		}
		if err != nil {
			return inColumn(t.targetColumn, err)
		}
		t.targets = append(t.targets, value)
	}
	if len(t.totalLines) < 2 && slices.ContainsFunc(record, namesTotal) {
		t.totalLines = append(t.totalLines, line)
	}
	t.rows, t.lastLine = t.rows+1, line
	return nil
}

func (t *tableReader) addFeature(in inputColumn, field string, line int) (err error) {
	var value float32 // a category's number is known only at the end
	if in.categories != nil {
		err = in.categories.add(field, line)
	} else {
		value, err = t.numbers.read(field, in.column, line)
	}
	t.features = append(t.features, value)
	switch {
	case errors.Is(err, errMissing) && t.AllowMissing:
		return nil
	case errors.Is(err, errMissing):
		return fmt.Errorf("%w; fill it in, or set AllowMissing", err)
	case errors.Is(err, errNotNumber) && t.Like == nil:
		return fmt.Errorf("%w; correct it, or list the column in Categorical or Ignore", err)
	}
	return err
}

// table returns what has been read from the file of that name.
func (t *tableReader) table(name string) Table {
	t.labels.finish()
	table, width := Table{Classes: t.labels.classes}, len(t.inputs)
	for i, in := range t.inputs {
		if in.categories != nil {
			in.categories.finish()
			in.Categories = in.categories.classes
			for row, number := range in.categories.numbers {
				t.features[row*width+i] = float32(number)
			}
			if in.Categories == nil {
				in.Categories = []string{""} // all are missing, but the column is still no number
			}
		} else if t.Standardize {
			in.standardize(t.features[i:], width)
		}
		table.Features = append(table.Features, in.Feature)
	}
	arrays := []Array{ArrayOf(t.features, t.rows, width)}
	if t.Label != "" {
		arrays = append(arrays, ArrayOf(t.labels.numbers))
	}
	if t.Target != "" {
		arrays = append(arrays, ArrayOf(t.targets))
	}
	var sum checksum
	for _, array := range arrays {
		sum.add(array.bytes)
	}
	about := facts{"file " + name: fmt.Sprintf("%d rows of %d features, CRC %08x", t.rows, width, sum.crc)}
	table.Dataset = table.encoded(rowsOf(about, arrays...))
	return table
}
