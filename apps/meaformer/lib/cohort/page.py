"""The cohort's page: waterfall, spider and swimmer plots that link to the patients' reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from meaformer.lib.cohort.job import Settings
from meaformer.lib.cohort.tables import Result
from meaformer.lib.io.files import atomic_write
from meaformer.lib.report.charts import Axis
from meaformer.lib.report.folder import REPORT
from meaformer.lib.report.templating import templates
from meaformer.lib.response import Outcome, Response
from meaformer.lib.response.codes import CR, NON_CR, PR, SD, plain
from meaformer.lib.response.history import days_between

PAGE = "index.html"
# One patient's sum can grow tenfold, which would flatten everyone else's.
HIGHEST_PERCENT = 100


@dataclass(frozen=True)
class Course:
    """One patient in the plots."""

    id: str
    report: str
    outcome: Outcome
    responses: Sequence[Response]
    review: Sequence[str]

    @property
    def timed(self) -> list[tuple[float, Response]]:
        """The visits that have a date, in weeks from baseline."""
        days = [(days_between(self.responses[0].when, one.when), one) for one in self.responses]
        return [(day / 7, response) for day, response in days if day is not None]

    @property
    def last_week(self) -> float:
        return max((week for week, _ in self.timed), default=0)

    @property
    def changes(self) -> list[tuple[float, float]]:
        changes = ((week, response.from_baseline_percent) for week, response in self.timed)
        return [(week, min(one, HIGHEST_PERCENT)) for week, one in changes if one is not None]


def write_page(out: Path, results: Sequence[Result], settings: Settings, study: str) -> None:
    courses = [
        Course(
            result.patient.id,
            f"{result.patient.folder_name}/{REPORT}",
            result.finished.assessed.outcome,
            result.finished.assessed.responses,
            result.review,
        )
        for result in results
        if result.finished
    ]
    changed = [course for course in courses if course.outcome.best_change_percent is not None]
    bars = [(min(c.outcome.best_change_percent or 0, HIGHEST_PERCENT), c) for c in changed]
    timed = sorted((c for c in courses if c.last_week), key=lambda course: -course.last_week)
    changes = [change for course in timed for _, change in course.changes]
    best = Counter(plain(course.outcome.best) for course in courses)
    page = (
        templates(__package__)
        .get_template("cohort.html")
        .render(
            study=study,
            settings=settings,
            courses=courses,
            failed=[result for result in results if not result.finished],
            responders=best[CR] + best[PR],
            controlled=best[CR] + best[PR] + best[SD] + best[NON_CR],
            counts=Counter(course.outcome.best for course in courses).most_common(),
            bars=sorted(bars, key=lambda bar: -bar[0]),
            bar_axis=Axis.around([-35, 25, *(height for height, _ in bars)], 250, 12),
            timed=timed,
            change_axis=Axis.around([-35, 25, *changes], 250, 12),
            week_axis=Axis.around([course.last_week for course in timed], 130, 820),
            highest_percent=HIGHEST_PERCENT,
        )
    )
    with atomic_write(out / PAGE) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
