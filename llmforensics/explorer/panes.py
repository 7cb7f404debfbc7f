"""What the Plots, Clients and Hops tabs show."""

from llmforensics.consumers.table import clients
from llmforensics.diagnosis import Diagnosis
from llmforensics.explorer.listing import Listing
from llmforensics.explorer.parts import note
from llmforensics.explorer.pictures import picture
from llmforensics.hops.comparison import Comparison, compare_points
from llmforensics.hops.point import Point
from llmforensics.hops.story import Story
from llmforensics.privacy.hashing import Hasher
from llmforensics.views import plot
from llmforensics.views.clients import clients_html
from llmforensics.views.comparison import comparison_html


def plots_html(d: Diagnosis) -> str:
    # Without chunk times, the second plot would only repeat why the first is empty.
    timed = (plot.arrival, plot.gaps) if d.timeline.chunk_times else (plot.arrival,)
    return "".join(picture(each, d) for each in (*timed, plot.boundaries))


def clients_tab_html(d: Diagnosis, symptom: str | None) -> str:
    return clients_html(clients(d, symptom=symptom))


def hops_html(listing: Listing, number: int, other: str) -> str:
    """The call beside the one whose number was typed, else at each point that captured it."""
    if other := other.strip().lstrip("#"):
        if other not in map(str, range(len(listing.traces))) or int(other) == number:
            raise ValueError(f"Give the number of another call; they are 0 to {len(listing.traces) - 1:,}.")
        points = [Point(each, listing.diagnosis(each), Hasher(), each) for each in (number, int(other))]
        comparison = compare_points(points, points)
    elif (group := listing.groups.get(number)) and group.match:
        comparison = Comparison([Story(group.points, group.match)], [])
    else:
        return note(
            "This call was captured at one point only. Open a capture from the other side of a proxy to see which "
            "hop changed it, or give another call's number to see how the two differ."
        )
    return comparison_html(comparison) + picture(plot.hops, comparison)
