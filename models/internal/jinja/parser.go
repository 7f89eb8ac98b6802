package jinja

import (
	"slices"
	"unicode"
)

// A parser turns tokens into closures that run them.
type parser struct {
	tokens []token // of which the last is an endToken
	depth  int
}

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether the next token is one of the words.
func (p *parser) at(words ...string) bool {
	return p.tokens[0].kind == wordToken && slices.Contains(words, p.tokens[0].text)
}

// accept takes a run of words, if that is what comes next.
func (p *parser) accept(words ...string) bool {
	for i, word := range words {
		if t := p.tokens[i]; t.kind != wordToken || t.text != word {
			return false
		}
	}
	p.tokens = p.tokens[len(words):]
	return true
}

func (p *parser) expect(words ...string) {
	for _, word := range words {
		if !p.accept(word) {
			p.lacks(word)
		}
	}
}

func (p *parser) lacks(what string) {
	t := p.tokens[0]
	if t.kind == endToken {
		fail("line %d: expected %s, but the template ends", t.line, what)
	}
	fail("line %d: expected %s, but found %.40q", t.line, what, t.text)
}

func (p *parser) atName() bool {
	t := p.tokens[0]
	return t.kind == wordToken && (t.text[0] == '_' || unicode.IsLetter(rune(t.text[0])))
}

func (p *parser) atNumber() bool {
	return p.tokens[0].kind == wordToken && unicode.IsDigit(rune(p.tokens[0].text[0]))
}

func (p *parser) name() string {
	if !p.atName() {
		p.lacks("a name")
	}
	return p.next().text
}

// list reads items with commas between them, and the word that closes them.
func (p *parser) list(closer string, item func()) {
	for !p.accept(closer) {
		if item(); !p.at(closer) {
			p.expect(",")
		}
	}
}

// nest counts a level of the parser's recursion, until its result is called.
func (p *parser) nest() func() {
	if p.depth++; p.depth > maxDepth {
		fail("line %d: it nests more than %d deep", p.tokens[0].line, maxDepth)
	}
	return func() { p.depth-- }
}
