"""The convert command."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, echo

from nnunet_ext.cli import options as shared
from nnunet_ext.cli.terminal import say
from nnunet_ext.errors import InputError

Layout = Literal["cardiac-atlas", "sunnybrook", "acdc", "mnms", "cine", "free-running"]


def convert(
    layout: Annotated[Layout, Argument(help="What SOURCE is.")],
    source: Annotated[Path, Argument(help="Folder, zip, CSV manifest or reviewed cohort.")],
    dataset: shared.Dataset,
    name: Annotated[str | None, Option(help="The name after DatasetXXX_.")] = None,
    append: Annotated[bool, Option("--append", help="Add to an existing dataset.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing dataset.")] = False,
    labels: shared.Labels = None,
    test_fraction: Annotated[
        float | None, Option(help="Cine: keep out a random share; 0.34 in the paper.")
    ] = None,
    test_every: Annotated[
        int | None, Option(min=2, help="Cine: keep out every n-th subject.")
    ] = None,
    test_subjects: Annotated[str | None, Option(help="Cine: keep out these, as in a,b,c.")] = None,
    propagate: Annotated[
        bool, Option("--propagate", help="Cine: label the other frames by registration.")
    ] = False,
    configuration: Annotated[
        Literal["frm", "native", "all-phases"] | None,
        Option(help="Free-running: what to train on.  [default: frm, or native without axes]"),
    ] = None,
    cohort: Annotated[str | None, Option(help="Free-running: train on this cohort alone.")] = None,
    engine: shared.Engine = "auto",
    jobs: shared.Jobs = None,
    executor: shared.Executor = "here",
    slurm: shared.Slurm = None,
) -> None:
    """Make an nnU-Net dataset in nnUNet_raw, split by subject."""
    shared.existing(source)
    for given, allowed, what in (
        (
            test_fraction or test_every or test_subjects or propagate,
            layout != "free-running",
            "--test-* and --propagate are for cines",
        ),
        (
            configuration or cohort or jobs or executor != "here",
            layout == "free-running",
            "--configuration, --cohort, --jobs and --executor are for free-running",
        ),
    ):
        if given and not allowed:
            raise InputError(f"{what}, not for {layout}.")
    common: dict[str, Any] = {
        "label_map": labels,
        "append": append,
        "overwrite": overwrite,
        "progress": say,
    }
    if layout == "free-running":
        from nnunet_ext.conversion.free_running import ConversionError, convert_free_running
        from nnunet_ext.workflows.convert import as_reviewed

        try:
            result = convert_free_running(
                as_reviewed(source),
                dataset,
                configuration=configuration,
                cohort=cohort,
                name=name or "FreeRunning",
                engine=engine,
                workers=shared.workers(jobs, executor, slurm),
                **common,
            )
        except ConversionError as error:
            echo(f"error: {error}", err=True)
            raise Exit(1) from None
    else:
        from nnunet_ext.conversion.splits import TestSet
        from nnunet_ext.workflows.convert import convert

        names = [each.strip() for each in (test_subjects or "").split(",") if each.strip()]
        test = TestSet(names, test_every, test_fraction)
        result = convert(
            layout,
            source,
            dataset,
            name=name,
            test=test,
            propagate=engine if propagate else None,
            **common,
        )
    for remark, count in result.tally.items():
        say(f"{count} {remark}")
    say(
        f"Took {len(result.taken)} subjects ({len(result.test_subjects)} for testing only) "
        f"and skipped {len(result.skipped)}."
    )
    say(f"Check the labels by eye in {result.folder / 'overlays'}")
    planner = (
        "FreeRunningPlanner -c 3d_fullres" if layout == "free-running" else "OFNetPlanner -c 2d"
    )
    say(f"Next: nnUNetv2_plan_and_preprocess -d {dataset} -pl {planner}")
