"""A prompt with `{Column}` fields. What fills a field is never read as a template again."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter


@dataclass(frozen=True)
class Template:
    """`texts` stand before, between and after the `fields`."""

    texts: tuple[str, ...]
    fields: tuple[str, ...]

    @classmethod
    def parse(cls, template: str) -> "Template":
        cure = "Write a column as {name}, and a brace as {{ or }}"
        try:
            pieces = list(Formatter().parse(template))
        except ValueError as error:
            raise ValueError(f"the template is not valid ({error}). {cure}") from None
        texts, fields = [""], []
        for text, field, spec, conversion in pieces:
            texts[-1] += text
            if field is None:
                continue
            if not field.strip() or spec or conversion:
                raise ValueError(f"a field of the template holds more or less than a name. {cure}")
            fields.append(field.strip())
            texts.append("")
        if not fields:
            raise ValueError(f"the template names no column. {cure}")
        return cls(tuple(texts), tuple(fields))

    def fill(self, values: Sequence[str]) -> str:
        return self.texts[0] + "".join(map(str.__add__, values, self.texts[1:]))

    def spans(self, values: Sequence[str]) -> list[tuple[int, int]]:
        """Where each of `values` starts and ends in the filled template."""
        spans, end = [], 0
        for text, value in zip(self.texts, values, strict=False):
            start = end + len(text)
            spans.append((start, end := start + len(value)))
        return spans
