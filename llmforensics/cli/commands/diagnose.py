"""Say which layer of each call failed, with the proof and the next action."""

import argparse
import json
from itertools import chain, islice
from pathlib import Path

from llmforensics.analysis.checklist import answer_checklist
from llmforensics.cli.each import add_symptom_argument, screen_width
from llmforensics.cli.picking import Picked, add_picking_arguments, complain
from llmforensics.views.terminal import calls_table, checklist_text, diagnosis_text, table_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picking_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each call")
    parser.add_argument("--show-text", action="store_true", help="reveal the answer and the bytes of the evidence")
    parser.add_argument("--checklist", action="store_true", help="also answer the twelve on-call questions")
    parser.add_argument("--fixtures", metavar="FOLDER", help="regression captures, for the checklist's last question")
    add_symptom_argument(parser)
    parser.epilog = (
        "Exit status: 2 bad usage or an unreadable file, else 1 any failed, else 3 any unknown or no call, else 0."
    )


def run(options: argparse.Namespace) -> int:
    if options.fixtures and not Path(options.fixtures).is_dir():
        complain(f"{options.fixtures}: no such folder")
        return 2
    picked = Picked(options)
    calls = iter(picked)
    first = list(islice(calls, 2))
    checklist = options.checklist or options.fixtures
    table = len(first) > 1 and not (options.json or options.call or options.show_text or checklist or options.symptom)
    width = screen_width()
    rows = []
    for number, diagnosis in chain(first, calls):
        diagnosis.fixtures = options.fixtures
        explanations = []
        if options.symptom:
            from llmforensics.consumers.table import explain_symptom

            explanations = explain_symptom(diagnosis, options.symptom)
        if options.json:
            result = {"call": number, **diagnosis.to_dict(show_text=options.show_text)}
            if checklist:
                result["checklist"] = [answer._asdict() for answer in answer_checklist(diagnosis)]
            if options.symptom:
                result["symptom"] = options.symptom
                result["explanations"] = [each._asdict() for each in explanations]
            print(json.dumps(result))
        elif table:
            rows.append(table_row(number, diagnosis))
        else:
            diagnosis.show_text |= options.show_text
            print(diagnosis_text(diagnosis, number=number, width=width, show_error=True))
            if options.symptom:
                from llmforensics.views.clients import explanations_text

                print("\n" + explanations_text(options.symptom, explanations, width))
            if checklist:
                print("\n" + checklist_text(answer_checklist(diagnosis), width))
            if len(first) > 1:
                print()
    if table:
        print(calls_table(rows) + "\nFor one call's evidence and next action, add --call N.")
    return picked.conclude()
