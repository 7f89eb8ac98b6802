package jinja

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
)

type vectors struct {
	Messages []struct{ Role, Content string }
	Cases    []struct{ Template, Text string }
}

// readVectors reads what scripts/template_vectors.py writes.
func readVectors(t *testing.T) (v vectors, variables map[string]any) {
	text, err := os.ReadFile("testdata/templates.json")
	golden.Must(t, err)
	golden.Must(t, json.Unmarshal(text, &v))
	var messages []any
	for _, m := range v.Messages {
		messages = append(messages, Dict{{"role", m.Role}, {"content", m.Content}})
	}
	return v, map[string]any{"messages": messages, "tools": nil}
}

func render(source string, variables map[string]any, work int) (string, error) {
	template, err := Parse(source)
	if err != nil {
		return "", err
	}
	template.work = work
	return template.Render(variables)
}

func TestTemplatesMatchTransformers(t *testing.T) {
	v, variables := readVectors(t)
	for _, c := range v.Cases {
		if got, err := render(c.Template, variables, maxWork); got != c.Text || err != nil {
			t.Errorf("%s\ngave %q and %v, want %q", c.Template, got, err, c.Text)
		}
	}
}

func TestATemplateWithAByteMissingDoesNotPanic(t *testing.T) {
	v, variables := readVectors(t)
	for _, c := range v.Cases {
		for i := range len(c.Template) {
			for _, damaged := range []string{c.Template[:i], c.Template[:i] + c.Template[i+1:]} {
				if text, err := render(damaged, variables, 1<<16); err != nil && text != "" {
					t.Errorf("%s\ngave both %q and %v", damaged, text, err)
				}
			}
		}
	}
}

func TestBadTemplatesAreRefused(t *testing.T) {
	const tooMuch, tooDeep = "too many steps or too much memory", "more than 1000 deep"
	growing := func(start, next, times string) string {
		return "{% set n = namespace(a=" + start + ") %}{% for i in range(" + times + ") %}{% set n.a = " + next + " %}{% endfor %}{{ n.a == n.a }}"
	}
	for template, want := range map[string]string{
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":                            tooDeep,
		"{% macro f(a=f()) %}{% endmacro %}{{ f() }}":                                tooDeep,
		"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}":    tooMuch,
		"{% for i in range(999) %}{% for j in range(999) %}{% endfor %}{% endfor %}": tooMuch,

		growing("'a'", "n.a + n.a", "99"):            tooMuch,
		growing("[1]", "n.a + n.a", "99"):            tooMuch,
		growing("[1]", "[n.a, n.a]", "99"):           tooMuch,
		growing("[1]", "[n.a]", "1500"):              tooDeep,
		growing("'ab'", "n.a.replace('', n.a)", "9"): tooMuch,
		growing("'ab'", "n.a | join(n.a)", "9"):      tooMuch,

		"{{ range(99999999999) }}":  tooMuch,
		"{{ range(0, 1, 0) }}":      tooMuch,
		"{{ 'ab' * 99999999999 }}":  tooMuch,
		"{{ 'ab'[::0] }}":           "a step of 0",
		"{{ 1 % 0 }}":               "divides by zero",
		"{{ 'a' + nothing }}":       `uses the undefined "nothing" as a string`,
		"{{ nothing.role }}":        `looks inside the undefined "nothing"`,
		"{{ 1 | tojson }}":          `the filter "tojson" is not supported`,
		"{{ 1 < 2 < 3 }}":           "between two comparisons",
		"\n{% if a %}":              "line 2: expected endif, but the template ends",
		"{% include 'secret' %}":    `but found "include"`,
		"{{ raise_exception(42) }}": "42",

		"{% set n = namespace() %}{% set n.a = n %}{{ n }}": "uses a namespace as a string",

		"{{ " + strings.Repeat("(", 2000):            tooDeep,
		"{{ " + strings.Repeat("-", 2000):            tooDeep,
		"{{ " + strings.Repeat("not ", 2000):         tooDeep,
		"{{ " + strings.Repeat("1 + ", 2000) + "1}}": tooDeep,
		strings.Repeat("{% if a %}", 2000):           tooDeep,
		strings.Repeat("a", maxSource+1):             "more than 1048576 bytes",
	} {
		if _, err := render(template, nil, 1<<22); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s\ngave %v, want %q", template, err, want)
		}
	}
}
