"""Writes what transformers makes of some chat templates, for the tests of models/internal/jinja."""

# A template reads best on one line.
# ruff: noqa: E501

import json
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Ça va?\n"},
    {"role": "assistant", "content": "<think>hm</think>\n\nYes"},
]

TEMPLATES = [
    "a\n  {% if true %}\n  b {# c #}\n\t{# d #}\n{% endif %}\n  {{ 1 }}\n e\n\n",
    "a \n {{- 1 -}} \n b {%- if true -%}\n c\r\n  {%+ endif +%}\n d {#- e -#} f",
    "  {% set a = 1 %}  {% set b = 2 %}\n  {% generation %}x{% endgeneration %}",
    r"""{{ 'a\n\'"' "\"'\u00e9\x41é" '}} %}' }}{{ {'a': {'b': 2}}.a['b'] }}""",
    "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 'ab' * 2 ~ 3 }} {{ 'a' * -1 }}{{ '07' | int + 1 }}",
    "{{ 1 < 2 }} {{ 2 <= 1 }} {{ 'b' > 'a' }} {{ 2 >= 2 }} {{ [1, (2,)] != [1, (2,)] }} {{ {'a': 1, 'b': 2} == dict(b=2, a=1) }}",
    "{{ none or 0 or 'x' }} {{ 'a' and '' }}|{{ not 1 == 2 }} {{ 'a' if [] else 'b' if {} else 'c' }}{{ 1 if false }}{{ none }}",
    "{{ 'a' in 'cat' }} {{ 3 not in [1, 2] }} {{ 'role' in messages[0] }} {{ 'a' in nothing }} {{ messages.0.tool }}|{{ messages[9] }}",
    "{% set s = 'héllo' %}{{ s[1] }} {{ s[-1] }} {{ s[1:] }} {{ s[:-2] }} {{ s[::-1] }} {{ s[3:0:-2] }} {{ s[-99:99:2] }} {{ s | length }}",
    "{% for m in messages[1:] %}{{ loop.index0 }}{{ loop.index }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.length }}{% endfor %}",
    "{% for m in messages if m.role != 'user' %}{{ loop.first }}{{ loop.last }}{{ (loop.previtem or loop.nextitem).role }}{% endfor %}",
    "{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 4 %}{% break %}{% else %}{{ i }}{% endif %}{% endfor %}",
    "{% for i in range(0) %}a{% else %}b{% endfor %}{% for k, v in messages[0].items() %}{{ k }}={{ v }}{% endfor %}",
    "{% set n, ns = [0, namespace(n=0)] %}{% for c in 'abc' %}{% set n = n + 1 %}{% set ns.n = ns.n + n %}{% endfor %}{{ n }}{{ ns.n }}",
    "{% macro f(n, end='.') %}{{ n ~ f(n - 1, end=end) if n else end }}{% endmacro %}{% set t %}{{ f(3) }}{% endset %}{{ t }}{{ f(1, '!') }}",
    "{% set c = messages[-1].content %}{{ c.split('</think>')[-1].lstrip('\\n') }} {{ c.split() | last }} {{ c.split('k', 1) | join('+') }}",
    "{{ ' a '.rstrip() }}|{{ ' a\\n' | trim }}|{{ 'aaa'.replace('a', 'b', 2) }} {{ 'ab'.startswith('a') }} {{ 'ab'.endswith('a') }}",
    "{{ 'aB cD'.title() }} {{ 'aB cD' | capitalize }} {{ 'éa' | upper }} {{ 'AB'.lower() }} {{ '-'.join(messages[0].keys()) }}",
    "{{ nothing | default('a') }} {{ '' | d('b', true) }} {{ messages[0].get('x') }} {{ messages[0].get('x', 1) | string }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | map('trim') | first }}",
    "{{ messages | rejectattr('role', 'in', ['user']) | join(attribute='role') }}{{ range(5) | reject('odd') | reverse | join }}",
    "{{ tools is none }} {{ a is defined }} {{ a is not undefined }} {{ 1 is number and 'a' is string }} {{ 0 is false }} {{ 1 is eq 1 }}",
    "{{ messages is iterable }} {{ messages[0] is mapping }} {{ strftime_now('%d %b %Y') | length }}{{ tools | tojson + 1.5 if tools }}",
]


def main() -> None:
    cases = [{"Template": t, "Text": render_jinja_template([MESSAGES], chat_template=t)[0][0]} for t in TEMPLATES]
    path = Path(__file__).parent.parent / "models/internal/jinja/testdata/templates.json"
    path.write_text(json.dumps({"Messages": MESSAGES, "Cases": cases}, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
