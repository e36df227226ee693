"""A measured figure beside its target, as a row of a Markdown table."""

from dataclasses import KW_ONLY, dataclass

HEADER = "| What | Measured | Target | Verdict | Details |\n|---|--:|--:|---|---|"


@dataclass(frozen=True)
class Row:
    what: str
    value: float
    unit: str
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    details: str = ""

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        limits = {"≤": self.at_most, "≥": self.at_least}
        target = ", ".join(
            f"{sign} {limit:,g} {self.unit}" for sign, limit in limits.items() if limit is not None
        )
        verdict = ("**missed**" if self.missed else "met") if target else ""
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"| {self.what} | {value} {self.unit} | {target} | {verdict} | {self.details} |"
