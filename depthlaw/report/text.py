"""The report in the terminal."""

from rich.console import Console

from depthlaw.report import sentences
from depthlaw.report.advice import advise
from depthlaw.report.subject import Collection, Subject
from depthlaw.report.tables import grid_tables, peak_tables
from depthlaw.resnet.record import one_line as resnet_line
from depthlaw.terminal import printable, say, show_table


def show_subject(console: Console, subject: Subject) -> None:
    say(console, sentences.answer(subject), "bold")
    console.print()
    say(console, f"Study {subject.name}: {sentences.scope(subject)}")
    for caution in sentences.cautions(subject):
        say(console, caution, "yellow")

    sections = [grid_tables(subject)] * bool(subject.arms) + [peak_tables(subject)] * bool(subject.findings.peaks)
    for section in sections:
        for table in section.tables:
            console.print()
            show_table(console, table)
        console.print()
        say(console, section.note, "dim")
    if subject.findings.peaks:
        console.print()
        say(console, sentences.agreement(subject))
        console.print()
        for line in sentences.law(subject):
            say(console, line)
    if advice := advise(subject):
        console.print()
        say(console, advice.why)
        console.print(f"  {printable(advice.command)}", style="cyan")


def show_collection(console: Console, collection: Collection) -> None:
    """The first study in full, and a line for each other thing."""
    others = [f"{subject.name}: {sentences.one_line(subject)}" for subject in collection.subjects[1:]]
    others += [f"{folder.resolve().name}: {resnet_line(folder)}" for folder in collection.resnets]
    others += collection.unreadable
    if collection.subjects:
        first = collection.subjects[0]
        show_subject(console, first)
        if others:
            console.print()
            console.print("All results, with each grid's best set", style="bold")
            others.append(f"{first.name}: {sentences.one_line(first)}")
    for line in sorted(others):
        console.print(printable(line))
