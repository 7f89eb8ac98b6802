package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind int

const (
	endToken     tokenKind = iota
	textToken              // what lies between tags
	wordToken              // a name, a number, an operator or a tag's delimiter
	literalToken           // a string, without its quotes
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	inTag    = regexp.MustCompile(`^(?s:\s+|\d+\.\d+|\w+|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\}\}|[-+]?%\}|[=!<>]=|//|.)`)
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

type scanner struct {
	rest   string
	line   int
	tokens []token
}

// scan drops white space as Jinja's trim_blocks and lstrip_blocks do.
func scan(source string) []token {
	s := scanner{rest: strings.TrimSuffix(newlines.Replace(source), "\n"), line: 1}
	for startsLine := true; ; {
		at := tagStart.FindStringIndex(s.rest)
		if at == nil {
			s.add(textToken, s.rest)
			s.add(endToken, "")
			return s.tokens
		}
		text, opener := s.take(at[0]), s.take(at[1]-at[0])
		lastLine := strings.LastIndexByte(text, '\n') + 1
		if strings.HasSuffix(opener, "-") {
			text = strings.TrimRightFunc(text, unicode.IsSpace)
		} else if (opener == "{%" || opener == "{#") && (lastLine > 0 || startsLine) && strings.TrimSpace(text[lastLine:]) == "" {
			text = text[:lastLine]
		}
		s.add(textToken, text)
		startsLine = strings.HasSuffix(s.spaceAfter(s.tag(opener[:2])), "\n")
	}
}

func (s *scanner) add(kind tokenKind, text string) {
	s.tokens = append(s.tokens, token{kind, text, s.line})
}

func (s *scanner) take(n int) (text string) {
	text, s.rest = s.rest[:n], s.rest[n:]
	s.line += strings.Count(text, "\n")
	return text
}

// tag reads the rest of a tag, and returns what closes it.
func (s *scanner) tag(opener string) string {
	if opener == "{#" {
		end := strings.Index(s.rest, "#}")
		if end < 0 {
			fail("line %d: the comment is not closed", s.line)
		}
		return s.take(end + 2)[max(end-1, 0):]
	}
	s.add(wordToken, opener)
	for braces := 0; s.rest != ""; {
		word := inTag.FindString(s.rest)
		if word == "}}" && braces > 0 {
			word = "}"
		}
		switch s.take(len(word)); {
		case strings.TrimSpace(word) == "":
		case len(word) > 1 && (word[0] == '"' || word[0] == '\''):
			s.add(literalToken, unescape(word[1:len(word)-1]))
		case word == `"` || word == "'":
			fail("line %d: the string is not closed", s.line)
		case len(word) > 1 && strings.HasSuffix(word, "}"):
			s.add(wordToken, word[len(word)-2:])
			return word
		default:
			braces += strings.Count(word, "{") - strings.Count(word, "}")
			s.add(wordToken, word)
		}
	}
	return ""
}

// spaceAfter takes the white space that a tag's closer removes.
func (s *scanner) spaceAfter(closer string) string {
	switch {
	case strings.HasPrefix(closer, "-"):
		return s.take(len(s.rest) - len(strings.TrimLeftFunc(s.rest, unicode.IsSpace)))
	case closer != "}}" && !strings.HasPrefix(closer, "+") && strings.HasPrefix(s.rest, "\n"):
		return s.take(1)
	}
	return ""
}

func unescape(text string) string {
	var plain strings.Builder
	for text != "" {
		quote := byte(0)
		if strings.HasPrefix(text, `\'`) || strings.HasPrefix(text, `\"`) {
			quote = text[1]
		}
		r, _, rest, err := strconv.UnquoteChar(text, quote)
		if err != nil { // Python keeps a backslash that begins no escape
			r, rest = rune(text[0]), text[1:]
		}
		plain.WriteRune(r)
		text = rest
	}
	return plain.String()
}
