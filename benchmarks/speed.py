"""Our commands beside the stock tools, as whole processes in one run.

    python benchmarks/speed.py DATA WORK JOB...

JOB is cine, stills, analyze, whole_heart, volumes, full_size, propagation, training, cohort
or start; without one, all run. 'volumes' needs the model that
'experiments.py WORK free-running' trains. Run nothing else meanwhile.
"""

import compileall
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from propagation_accuracy import diastole_alone, load, without_every_second_slice
from timing import report, timed

from nnunet_ext.conversion import acdc
from nnunet_ext.conversion import sunnybrook as sunnybrook_layout
from nnunet_ext.conversion.convert import convert
from nnunet_ext.conversion.dataset import find_dataset
from nnunet_ext.conversion.free_running import convert_free_running
from nnunet_ext.evaluation.overlap import dice
from nnunet_ext.files import read_json, remove, write_json
from nnunet_ext.hardware import choose_device
from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.io.scans import read_series, write_series
from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.plugin.installation import FOLDERS
from nnunet_ext.workflows.phantom import Phantom
from nnunet_ext.workflows.phantom.cohorts import key_slices_only, write_cohort

DEVICE = choose_device().type
STUDY = "sunnybrook/dicoms/SCD0000401.zip"  # kept out of the bundled model's training
REPOSITORY = Path(__file__).parents[1]
RELEASE = "8a04542"
RESUMING = ("predict", "analyze", "cohort", "split", "reorient")  # would skip finished work
STOCK_MODES = {"plain": ["--disable_tta"], "mirrored": []}


def ours(*arguments, **options):
    if arguments[0] in RESUMING:
        remove(Path(arguments[arguments.index("-o") + 1]))
    return timed("nnunet-ext", *arguments, **options)


def stock(source, output, model, fold, *options, **settings):
    remove(Path(output))
    line = "-i", source, "-o", output, "-m", model, "-f", fold, "-device", DEVICE, *options
    return timed("nnUNetv2_predict_from_modelfolder", *line, "-npp", 1, "-nps", 1, **settings)


def mean_dice(found, truth, labels=(LV, MYO, RV)):
    return round(float(np.mean([dice(found == label, truth == label) for label in labels])), 4)


def sunnybrook(data):
    if not find_dataset(802):
        convert("sunnybrook", data / "sunnybrook", 802)
    return find_dataset(802)


def released(work):
    """The variables with which a command runs 0.2.0's code, taken from the history."""
    if not (folder := work / "released").exists():
        line = ["git", "archive", "-o", work / "released.tar", RELEASE, "nnunet_ext"]
        subprocess.run(line, cwd=REPOSITORY, check=True)
        shutil.unpack_archive(work / "released.tar", folder)
    for each in (folder, REPOSITORY):  # as pip does
        compileall.compile_dir(each / "nnunet_ext", quiet=1)
    return {"PYTHONPATH": str(folder)}


def small_plans(data, work):
    sunnybrook(data)
    if not any(work.glob("nnUNet_preprocessed/Dataset802_*/OFNetSmallPlans.json")):
        options = "-pl", "OFNetPlannerSmall", "-c", "2d", "-npfp", 1, "-np", 1
        timed("nnUNetv2_plan_and_preprocess", "-d", 802, *options)


def small_ofnet(data, work):
    """The folder and the fold of the quick recipe, trained on the three other subjects."""
    small_plans(data, work)
    splits = read_json(sunnybrook(data) / "splits_final.json")
    fold = next(n for n, split in enumerate(splits) if "SCD0000401" in split["val"])
    trainer, plans = "nnUNetTrainerOFNet_quick", "OFNetSmallPlans"
    folder = work / "nnUNet_results" / sunnybrook(data).name / f"{trainer}__{plans}__2d"
    if not (folder / f"fold_{fold}/checkpoint_final.pth").exists():
        timed("nnUNetv2_train", 802, "2d", fold, "-tr", trainer, "-p", plans, "-device", DEVICE)
    return folder, fold


def cine(data, work):
    """The stock command with our models, beside 0.2.0's and beside our own predict."""
    dataset, models = sunnybrook(data), {"bundled": (BUNDLED_MODEL, "all")}
    models["small OF-net"] = small_ofnet(data, work)
    truth = read_segmentation(dataset / "labelsTr/SCD0000401.nii.gz").standard()
    ed = int(truth.drawn[..., MYO - 1].sum(axis=1).argmax())
    drawn = truth.drawn[ed, :, MYO - 1]
    write_series(
        work / "cine/a_0000.nii.gz", read_series(dataset / "imagesTr/SCD0000401_0000.nii.gz")
    )

    def accuracy(folder):
        found = read_segmentation(work / folder / "a.nii.gz").standard().labels[ed]
        return mean_dice(found[drawn], truth.labels[ed, drawn], (LV, MYO))

    old = released(work)
    weights = Path(old["PYTHONPATH"], "nnunet_ext/inference/bundled_model")
    before = stock(work / "cine", work / "before", weights, "all", variables=old)
    for name, (model, fold) in models.items():
        mine = ours("predict", "-i", work / "cine", "-o", work / "ours", "-m", model)
        peer = stock(work / "cine", work / "stock", model, fold)
        note = f"Dice at ED {accuracy('stock')} and {accuracy('before')}"
        report(f"stock, {name}, against 0.2.0's", peer, before, note=note)
        report(f"predict, {name}, against stock", mine, peer, note=f"Dice {accuracy('ours')}")


def stills(data, work):
    remove(folder := work / "stills")
    folder.mkdir()
    for file in sorted(data.glob("acdc/training/*/*frame??.nii.gz"))[-100:]:
        shutil.copyfile(file, folder / file.name)
    line = "predict", "-i", folder, "-o", work / "ours"
    report("predict, 100 frames, against 0.2.0", ours(*line), ours(*line, variables=released(work)))


def default_2d_model(data, work):
    """Stock nnU-Net's own 2D plan for the Sunnybrook frames, with untrained weights."""
    raw = work / "nnUNet_raw/Dataset820_Stock"
    images = sorted(sunnybrook(data).glob("imagesTr/*"))
    for number, file in enumerate(images):
        series = read_series(file)
        write_series(
            raw / f"imagesTr/{number}_0000.nii.gz", replace(series, pixels=series.pixels[:1])
        )
        labels = read_segmentation(
            file.parent.with_name("labelsTr") / file.name.replace("_0000", "")
        )
        write_segmentation(
            raw / f"labelsTr/{number}.nii.gz",
            replace(labels, labels=labels.labels[labels.labelled_frames[-1:]] % 4, declared=None),
        )
    labels = {"background": 0, **VENTRICLES.values}
    write_json(
        raw / "dataset.json",
        {
            "channel_names": {"0": "MR"},
            "labels": labels,
            "numTraining": len(images),
            "file_ending": ".nii.gz",
        },
    )
    timed("nnUNetv2_plan_and_preprocess", "-d", 820, "-c", "2d", "-npfp", 1, "-np", 1)
    return untrained("820", "2d")


def untrained(dataset, configuration, *names):
    """A model folder with random weights, which take as long as trained ones."""
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(dataset, configuration, 0, *names, device=torch.device("cpu"))
    trainer.initialize()
    trainer.inference_allowed_mirroring_axes = tuple(range(int(configuration[0])))
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    write_json(Path(trainer.output_folder_base, "plans.json"), trainer.plans_manager.plans)
    write_json(Path(trainer.output_folder_base, "dataset.json"), trainer.dataset_json)
    return trainer.output_folder_base


def analyze(data, work):
    model = default_2d_model(data, work)
    ours("split", data / STUDY, "-o", work / "frames")
    mine = ours("analyze", data / STUDY, "-o", work / "analysis")
    report(
        "analyze against the default 2D plan",
        mine,
        stock(work / "frames", work / "default", model, 0),
    )
    for study in (data / STUDY, data / "siemens/patient1.zip"):
        line = "analyze", study, "-o", work / "analysis"
        report(f"{study.name} against 0.2.0", ours(*line), ours(*line, variables=released(work)))


def large_phantom(work, size, voxel_mm, **options):
    folder = work / f"phantom{size}"
    if not folder.exists():
        subject = Phantom(300)
        series, truth = subject.render(subject.isotropic_grid(size, voxel_mm, **options), 20)
        write_series(folder / "a.nii.gz", series)
        write_segmentation(folder / "truth.nii.gz", truth)
    return folder / "a.nii.gz", read_segmentation(folder / "truth.nii.gz")


def volumes(data, work):
    model = next(work.glob("nnUNet_results/Dataset812_*/*"))
    image, truth = large_phantom(work, 160, 1.2)
    ours("split", image, "-o", work / "phases")
    mine = ours("predict", "-i", image, "-o", work / "ours3d", "-m", model)

    def accuracy(file):
        return mean_dice(read_segmentation(work / file).labels, truth.labels)

    for name, options in STOCK_MODES.items():
        peer = stock(work / "phases", work / f"{name}3d", model, 0, *options)
        ours("merge", work / f"{name}3d", "--image", image, "-o", work / "merged.nii.gz")
        note = f"Dice {accuracy('ours3d/a.nii.gz')} and {accuracy('merged.nii.gz')}"
        report(f"predict, 20 x 160^3, against {name}", mine, peer, note=note)
    turned = next(work.glob("nnUNet_results/Dataset811_*/*"))
    mine = ours("predict", "-i", image, "-o", work / "ours3d", "-m", turned)
    report("the same, reorienting", mine, note=f"Dice {accuracy('ours3d/a.nii.gz')}")
    series = read_series(image)
    write_series(work / "long.nii", replace(series, pixels=np.concatenate([series.pixels] * 4)))
    report(
        "predict, 80 x 160^3",
        ours("predict", "-i", work / "long.nii", "-o", work / "ours3d", "-m", model),
    )
    report("analyze, 20 x 160^3", ours("analyze", image, "-o", work / "analysis3d", "-m", model))


def whole_heart(data, work):
    image, truth = large_phantom(work, 160, 1.2)
    usual = ours("analyze", data / STUDY, "-o", work / "analysis")
    mine = ours("analyze", image, "-o", work / "whole")
    found = read_segmentation(work / "whole/segmentation.nii.gz")
    note = f"Dice {mean_dice(found.labels, truth.labels)}"
    report("analyze, 20 x 160^3, bundled, against a cine", mine, usual, note=note)


def full_size(data, work):
    """The paper's plans, untrained. On a CPU a pass takes so long that each side gets one phase."""
    image, _ = large_phantom(work, 160, 1.2)
    if not find_dataset(821):
        options = {"isotropic": True, "size": 160, "voxel_mm": 1.2, "frames": 5, "dense": False}
        manifest = write_cohort(work / "large", range(5), **options)
        convert_free_running(manifest, 821, configuration="native")
        options = "-pl", "FreeRunningPlanner", "-c", "3d_fullres", "-npfp", 1, "-np", 1
        timed("nnUNetv2_plan_and_preprocess", "-d", 821, *options)
    model = untrained("821", "3d_fullres", "nnUNetTrainerFreeRunning", "FreeRunningPlans")
    series, phases = read_series(image), 1 if DEVICE == "cpu" else 20
    write_series(work / "full.nii.gz", replace(series, pixels=series.pixels[:phases]))
    ours("split", work / "full.nii.gz", "-o", work / "full")
    mine = ours("predict", "-i", work / "full.nii.gz", "-o", work / "ours3d", "-m", model)
    for name, options in STOCK_MODES.items():
        peer = stock(work / "full", work / "unused3d", model, 0, *options)
        report(f"predict, {phases} x 160^3, full plans, against {name}", mine, peer)


def beside_ants(title, across, subjects, work, labels=(LV, MYO, RV)):
    """``subjects`` are a scan, the drawn labels, the true ones and the voxels to score."""
    folder = work / "propagation"
    remove(folder)
    for number, (series, drawn, _, _) in enumerate(subjects):
        write_series(folder / f"images/{number}.nii.gz", series)
        write_segmentation(folder / f"drawn/{number}.nii.gz", drawn)

    def accuracy(name):
        scores = [
            mean_dice(
                read_segmentation(folder / f"{name}/{n}.nii.gz").labels[part], truth[part], labels
            )
            for n, (_, _, truth, part) in enumerate(subjects)
        ]
        return np.nanmean(scores).round(4)

    inputs = across, folder / "images", folder / "drawn"
    peer = timed("python", Path(__file__).with_name("ants_loop.py"), *inputs, folder / "loop")
    for engine in ("ants", "fast"):
        mine = ours("propagate", *inputs, "-o", folder / engine, "--engine", engine)
        note = f"Dice {accuracy(engine)} and {accuracy('loop')}"
        report(f"propagate {across}, {title}, {engine}", mine, peer, note=note)


def propagation(data, work):
    image, truth = large_phantom(work, 96, 1.6, aligned=True)
    series, ends = read_series(image), np.isin(range(20), (0, 8))
    dense = replace(truth, labels=truth.labels * ends[:, None, None, None].astype(np.uint8))
    beside_ants("20 x 96^3", "phases", [(series, dense, truth.labels, ~ends)], work)
    sparse = series, key_slices_only(truth, (0, 8)), truth.labels, ends
    beside_ants("one phantom", "slices", [sparse], work)
    beside_ants("20 phantoms", "slices", [sparse] * 20, work)
    stacks = []
    for subject in load(acdc, data / "acdc", slice(4, None, 5)):
        drawn, removed = without_every_second_slice(subject)
        stacks.append((subject.series, drawn, subject.segmentation.labels, (0, removed)))
    beside_ants("20 ACDC stacks", "slices", stacks, work)
    cines = []
    for subject in load(sunnybrook_layout, data / "sunnybrook", slice(1, None, 2)):
        drawn, _, es, both = diastole_alone(subject)
        cines.append((subject.series, drawn, subject.segmentation.labels, (es, both)))
    beside_ants("2 Sunnybrook cines", "phases", cines, work, labels=(LV,))


def training(data, work):
    from nnunetv2.run.run_training import get_trainer_from_args

    small_plans(data, work)
    os.environ["nnUNet_results"] = str(work / "unused")
    for name, stills in (
        ("CineUNet_quick", False),
        ("OFNet_quick", False),
        ("OFNet_quick", True),
        ("OFNet", False),
    ):
        trainer = get_trainer_from_args(
            "802",
            "2d",
            "all",
            f"nnUNetTrainer{name}",
            "OFNetSmallPlans",
            device=torch.device(DEVICE),
        )
        trainer.on_train_start()
        trainer.on_train_epoch_start()
        times = []
        for _ in range(40):
            start = time.perf_counter()
            batch = next(trainer.dataloader_train)
            loaded = time.perf_counter()
            trainer.train_step(batch | {"data": batch["data"][:, [2] * 5]} if stills else batch)
            times.append((loaded - start, time.perf_counter() - loaded))
        trainer.on_train_end()
        print(
            f"training {name}{', stills' * stills}: wait and step in ms",
            (1000 * np.mean(times[10:], axis=0)).round(),
            file=sys.stderr,
        )
    os.environ["nnUNet_results"] = str(work / "nnUNet_results")


def cohort(data, work):
    studies = sorted(data.glob("sunnybrook/dicoms/*.zip"))
    rows = [f"{copy}{study.stem},{study.absolute()}" for copy in "abc" for study in studies]
    (work / "scans.csv").write_text("\n".join(["subject,image", *rows]))
    line = "cohort", work / "scans.csv", "-o", work / "cohort"
    report("cohort of 12 against 0.2.0", ours(*line), ours(*line, variables=released(work)))


def start(data, work):
    report("--help", ours("--help"))
    report("a bad path", ours("analyze", "nowhere", "-o", work / "unused", expect=2))


def main(data, work, *names):
    work = Path(work).absolute()
    os.environ.update({name: str(work / name) for name in FOLDERS})
    jobs = {
        job.__name__: job
        for job in (
            cine,
            stills,
            analyze,
            whole_heart,
            volumes,
            full_size,
            propagation,
            training,
            cohort,
            start,
        )
    }
    for name in names or jobs:
        jobs[name](Path(data), work)


if __name__ == "__main__":
    main(*sys.argv[1:])
