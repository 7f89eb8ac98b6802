package data

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
)

// contentOf spells out a table.
func contentOf(path string, options CSVOptions) string {
	table, err := CSV(path, options)
	if err != nil {
		return err.Error()
	}
	var rows []string
	for _, row := range collect(table.All()) {
		text := fmt.Sprint(Values[float32](row[0]))
		if options.Label != "" {
			text += fmt.Sprint(Values[int32](row[1]))
		}
		if options.Target != "" {
			text += fmt.Sprint(Values[float32](row[len(row)-1]))
		}
		rows = append(rows, text)
	}
	var names []string
	for _, f := range table.Features {
		names = append(names, strings.Join(append([]string{f.Name}, f.Categories...), "/"))
	}
	return fmt.Sprint(names, table.Classes, rows)
}

func TestATableIsTheSameHoweverItWasSaved(t *testing.T) {
	const want = "[a b] [café tea] [[1.5 -2][1] [1.234 40][0]]"
	options := CSVOptions{Label: "kind"}
	for how, path := range savings(t, "a.csv", "a,b,kind\n1.5,-2,tea\n1.234,40,café\n") {
		equal(t, how, contentOf(path, options), want)
	}
	for how, text := range map[string]string{
		"blank rows":            "\n \n,,\na,b,kind\n\n1.5,-2,tea\n  \n1.234,40,café\n,,\n\n",
		"semicolons":            "a;b;kind\n1.5;-2;tea\n1.234;40;café\n",
		"decimal commas":        "a;b;kind\n1,5;-2;tea\n1,234;40;café\n",
		"quoted decimal commas": "a,b,kind\n\"1,5\",-2,tea\n\"1,234\",40,café\n",
		"tabs":                  "\ta\tb\tkind\n\t1.5\t-2\ttea\n\t1.234\t40\tcafé\n",
		"a line for Excel":      "sep=:\na:b:kind\n1.5:-2:tea\n1.234:40:café\n",
		"quotes and spaces":     "\"a\", \"b\", Kind \n\"1.5\", -2 , \"tea\"\n1.234, 4e1, cafe\u0301\n",
		"trailing separators":   "a,b,kind,\n1.5,-2,tea,\n1.234,40,café,\n",
		"numbered rows":         ",a,kind,b\n0,1.5,tea,-2\n1,1.234,café,40\n",
	} {
		equal(t, how, contentOf(fileOf(t, "a.csv", text), options), want)
	}
}

func TestCSVOptions(t *testing.T) {
	for _, c := range []struct {
		options    CSVOptions
		text, want string
	}{
		{CSVOptions{Target: "y", Features: []string{"b", "a"}}, "a,\"x;z\",b,y\n1,\"two\nlines\",2,3\n", "[b a] [] [[2 1][3]]"},
		{CSVOptions{Label: "y", Header: []string{"x", "y"}}, "1,10\n2,9\n3,10.0\n", "[x] [9 10] [[1][1] [2][0] [3][1]]"},
		{CSVOptions{Label: "y", Classes: []string{"b", "a", "A"}}, "x,y\n1,A\n2,a\n", "[x] [b a A] [[1][2] [2][1]]"},
		{CSVOptions{Decimal: ','}, "x;y\n1,234;2\n", "[x y] [] [[1.234 2]]"},
		{CSVOptions{}, "x,y\n1.234,2\n5.678,3\n", "[x y] [] [[1.234 2] [5.678 3]]"},
		{CSVOptions{}, "x\n1\n2\n3\n", "[x] [] [[1] [2] [3]]"},
		{CSVOptions{Label: "y"}, "x,y\n1,total\n2,partial\n3,total\n", "[x] [partial total] [[1][1] [2][0] [3][1]]"},
		{CSVOptions{AllowTotals: true}, "x\n1\n1\n2\n4\n8\n", "[x] [] [[1] [1] [2] [4] [8]]"},
		{CSVOptions{Separator: ' '}, "x  y\n 1 2\n", "[x y] [] [[1 2]]"},
		{CSVOptions{AllowMissing: true}, "x,y\n,1\n2,N/A\n", "[x y] [] [[NaN 1] [2 NaN]]"},
		{CSVOptions{SkipLines: 3}, "Sales; \"2026\n\nin euros,\nx,y\n1,2\n", "[x y] [] [[1 2]]"},
		{CSVOptions{Encoding: charmap.Windows1252}, "m\xb2,y\n1,\x802\n", "[m² y] [] [[1 2]]"},
		{CSVOptions{Encoding: charmap.Windows1252}, "\ufeffm²,y\n1,€2\n", "[m² y] [] [[1 2]]"},
		{CSVOptions{Decimal: '.'}, "x\ty\n1,234\t2\n", "[x y] [] [[1234 2]]"},
		{CSVOptions{Ignore: []string{"ID"}, Categorical: []string{"c"}, AllowMissing: true}, "id,c,x\nH1,s,5\nH2,n,6\nH3,,7\n", "[c/n/s x] [] [[0 1 5] [1 0 6] [0 0 7]]"},
		{CSVOptions{Standardize: true, AllowMissing: true, Target: "t"}, "x,y,t\n1,4,9\n,4,8\n5,4,7\n", "[x y] [] [[-1 0][9] [NaN 0][8] [1 0][7]]"},
	} {
		equal(t, c.text, contentOf(fileOf(t, "a.csv", c.text), c.options), c.want)
	}
}

func TestABadTableIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                              ": the file is empty",
		"x,y\n":                         ": the table has no rows",
		"Results\n\nx,y\n1,a\n":         `:1: there is no column "y"`,
		"x,y,y\n1,a,b\n":                `:1: more than one column is named "y"`,
		"y\na\n":                        `:1: the columns ["y"] leave none`,
		"\r\nx,y\r\n\r\n1,5,a\r\n":      ":4: the row has 3 fields",
		"sep=,\nx,y\ncm,\n":             `:3: column "x": "cm" is not a number`,
		"x,y\n\"1,23.5\",a\n":           `:2: column "x": "1,23.5" is not a number`,
		"x,y\n1.2.2026,a\n":             `:2: column "x": "1.2.2026" is not a number`,
		"x,y\n192.168.100.1,a\n":        `:2: column "x": "192.168.100.1" is not a number`,
		"x,y\n1 2,a\n":                  `:2: column "x": "1 2" is not a number`,
		"x,y\n(-2),a\n":                 `:2: column "x": "(-2)" is not a number`,
		"x,y\n$1,a\n2 €,a\n":            `:3: column "x": "2 €" is in another unit`,
		"x,y\n5%,a\n$2,a\n":             `:3: column "x": "$2" is in another unit`,
		"x,y\n15,a\n12%,a\n":            `:3: column "x": "12%" is in a column where only some`,
		"x\ty\n1.200\ta\n":              `:2: the '.' in "1.200" may be`,
		"x,y\n950,a\n1.200,a\n":         `:3: the '.' in "1.200" may be`,
		"x,y\n1.200 €,a\n":              `:2: the '.' in "1.200 €" may be`,
		"x,y\n1,a\n2,b\n9,Total:\n":     ":4: the last row looks like the totals",
		"x,y\n1,0\n2,0\n3,1\n4,1\n10,2": ":6: the last row looks like the totals",
		"x,y\n1_0,a\n":                  `:2: column "x": "1_0" is not a number`,
		"x,y\n1e39,a\n":                 `:2: column "x": "1e39" is too large`,
		"x,y\nNaN,a\n":                  `:2: column "x": the value is missing`,
		"x,y\n1,\n":                     `:2: column "y": the value is missing`,
		"x,y\n7,a\n\"1,200\",a\n":       `:3: the ',' in "1,200" may be`,
		"x;y\n7;a\n1.200;a\n":           `:3: the '.' in "1.200" may be`,
		"x;y\n0,5;a\n1.25;a\n":          `:3: column "x": "1.25" and "0,5" in line 2 have different`,
		"x,y\n1,tea\n2,Tea.\n":          `:3: column "y": "Tea." is nearly "tea" in line 2`,
		"x,y\n1,\"tea\n2,tea\n3,ok\n":   ":2: extraneous or missing \"",
		"x,y\n1,tea\n2,caf\xe9\n":       ":3: the text is not UTF-8",
	} {
		_, err := CSV(fileOf(t, "a.csv", text), CSVOptions{Label: "y"})
		fails(t, err, "a.csv"+want)
	}
	_, err := CSV(fileOf(t, "a.csv", strings.Repeat("1,2\n", 2)), CSVOptions{})
	fails(t, err, "a.csv:1: the first line has numbers")
	_, err = CSV(fileOf(t, "a.csv", "x,y\n1,c\n"), CSVOptions{Label: "y", Classes: []string{"a", "b"}})
	fails(t, err, `a.csv:2: column "y": "c" is not one of the 2 allowed values`)
}

func TestNumbersAsASpreadsheetShowsThem(t *testing.T) {
	for column, want := range map[string]string{
		"$1,234.50|-$2|$-3|($4.25)|$ 5":               "1234.5 -2 -3 -4.25 5",
		"1.234,5 €|1\u00a0234 €|1\u202f234,5|\u22127": "1234.5 1234 1234.5 -7",
		"12.5%|-3 %|0|.5":                             "0.125 -0.03 0 0.5",
		"TRUE|false|1.5E+03|.5|+2":                    "1 0 1500 0.5 2",
		"7.75-|１２０．５":                                 "-7.75 120.5",
		"1,5e3|1234,567|0,250":                        "1500 1234.567 0.25",
		"1'234.5|1,234.567":                           "1234.5 1234.567",
		"1,200|1.234|0.5|3,400":                       "1200 1.234 0.5 3400",
		"1.200|1,234|0,5":                             "1200 1.234 0.5",
		"1,200|1,234,567":                             "1200 1.234567e+06",
		"1.200|1.234.567":                             "1200 1.234567e+06",
	} {
		got := contentOf(fileOf(t, "a.csv", "x\n"+strings.ReplaceAll(column, "|", "\n")), CSVOptions{Separator: '\t'})
		equal(t, column, got, "[x] [] [["+strings.ReplaceAll(want, " ", "] [")+"]]")
	}
}

func TestALaterFileIsReadLikeTheFirst(t *testing.T) {
	first, err := CSV(fileOf(t, "a.csv", "c,x,y\ns,1,no\nn,5,yes\n"), CSVOptions{Label: "y", Categorical: []string{"c"}, Standardize: true})
	var saved []byte
	if err == nil {
		saved, err = json.Marshal(first)
	}
	var like Table
	if err != nil || json.Unmarshal(saved, &like) != nil || like.Width() != 3 {
		t.Fatalf("got %s and %v", saved, err)
	}
	equal(t, "a test set", contentOf(fileOf(t, "b.csv", "y,x,c\nyes,7,s\n"), CSVOptions{Label: "y", Like: &like}), "[c/n/s x] [no yes] [[0 1 2][1]]")
	equal(t, "no labels", contentOf(fileOf(t, "b.csv", "id,x,c\nH9,3,n\n"), CSVOptions{Like: &like}), "[c/n/s x] [no yes] [[1 0 0]]")
	_, err = CSV(fileOf(t, "b.csv", "x,c\n3,east\n"), CSVOptions{Like: &like})
	fails(t, err, `b.csv:2: column "c": "east" is not one of the 2 allowed values`)
	_, err = CSV(fileOf(t, "b.csv", "x,c\n3,n\n"), CSVOptions{Like: &like, Standardize: true})
	fails(t, err, "with Like, leave out")
}
