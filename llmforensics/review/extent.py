"""For an incident of many calls: when it began, who was hit, and how often. The words and plots are the summary's."""

from llmforensics.fleet.summarising import Summary
from llmforensics.review.blocks import Block, Prose, Table
from llmforensics.review.pictures import drawing, embedded

_CAPTIONS = {
    "Rates": "A silent failure has a good HTTP status, so a dashboard of status codes does not count it.",
    "Suspects": "A suspect goes with the bad calls. That makes it the place to look, and does not prove it the cause.",
    "Cuts": "Cuts that pile up at one value betray a timeout or a buffer.",
}
_COUNTING = (
    "Rates are shares of the calls that this report was given. Here a call and its retries count once, "
    "sampled traces are weighted, and calls that the client cancelled are counted apart."
)


def extent(summary: Summary) -> list[Block]:
    blocks: list[Block] = [*map(Prose, summary.headlines)]
    with drawing():
        for title, caption in _CAPTIONS.items():
            if title in summary.figures and (title != "Cuts" or summary.cuts):
                blocks.append(embedded(summary.figures[title], caption))
            if (frame := summary.tables.get(title)) is not None:
                blocks.append(Table([name.capitalize() for name in frame.columns], frame.to_numpy().tolist()))
    return [*blocks, Prose(_COUNTING, aside=True)]
