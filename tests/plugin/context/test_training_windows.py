from dataclasses import astuple

import numpy as np
import pytest
import torch

from nnunet_ext.networks.context_net import ContextNet, Reading
from nnunet_ext.plugin.context.bank import FINENESS, SIDE, Bank, Stacks
from nnunet_ext.plugin.context.between import frames_between
from nnunet_ext.plugin.context.loss import context_loss
from nnunet_ext.plugin.context.planes import Batch, cut
from nnunet_ext.plugin.context.scanners import vary

RADIUS = torch.hypot(*torch.meshgrid([torch.arange(SIDE) - (SIDE - 1) / 2] * 2, indexing="ij"))
NETWORK = ContextNet(widths=(4,) * 5, groups=[[1, 2], [3]])


def rings(radii):
    labels = torch.stack([(r + 8 > RADIUS).byte() * 2 - (r > RADIUS).byte() for r in radii])
    return labels * (torch.tensor(radii) > 0)[:, None, None]


def bank_of(radii, slice_mm, drawn=(True, True, True)):
    labels = rings(radii)[None]
    flags = np.tile(drawn, (1, len(radii), 1))
    stacks = Stacks(
        torch.tensor([0.1, 0.9, 0.4])[labels.long()], labels, flags, [0, 0], slice_mm, False
    )
    return Bank([stacks], [1, 2], 1.5, 9.0)


@pytest.mark.parametrize("seed", range(3))
def test_labels_lie_on_their_tissue_in_every_varied_patch(seed):
    torch.manual_seed(seed)
    batch = cut(bank_of([20] * 8, 10), 24, 64, 1)
    image = (batch.images * batch.visible)[:, 0]
    for value, shade in ((1, 0.9), (2, 0.4)):
        assert (image[batch.allowed[:, value]] - shade).abs().lt(0.25).float().mean() > 0.93
    varied = vary(batch, 4)
    assert varied.min() >= 0 and varied.max() <= 1 and not varied[batch.visible == 0].any()


def test_frames_between_move_the_cavity_part_of_the_way():
    torch.manual_seed(0)
    labels = torch.stack([rings([24]), rings([16])])
    ((_, made),) = frames_between([(torch.tensor([0.1, 0.9, 0.4])[labels.long()], labels)], 4)
    near_ed, near_es = ((made == 1).sum((1, 2, 3)) / np.pi).sqrt()
    assert 16.5 < near_es < 20.3 and 19.7 < near_ed < 23.5


def loss_of(batch, classes, presence):
    shapes = torch.nn.functional.one_hot(classes, 4).movedim(-1, 1) * 30.0
    answers = torch.tensor([presence] * len(classes)).float()
    return context_loss(NETWORK, Reading(shapes, answers), batch)


def test_an_undrawn_structure_costs_nothing_and_a_drawn_absence_does():
    torch.manual_seed(0)
    losses = []
    for drawn in (False, True):
        batch = cut(bank_of([20] * 4, 10, (True, True, drawn)), 2, 96, 0)
        classes = batch.allowed.byte().argmax(dim=1)
        plain = loss_of(batch, classes, [30, -30])
        classes[:, :8] = 3
        losses.append(loss_of(batch, classes, [30, 30]) - plain)
    assert losses[0] == pytest.approx(0, abs=1e-3) and losses[1] > 1


def test_a_tidy_contour_past_the_valve_plane_is_the_decisions_fault_and_not_the_shapes():
    bank = bank_of([20, 20, 0], 10)
    bank.weights[:2] = 0
    batch = cut(bank, 1, 96, 0)
    radius = RADIUS[104:200, 104:200]
    contour = ((radius < 28 * FINENESS).long() * 2 - (radius < 20 * FINENESS).long())[None]
    empty = loss_of(batch, 0 * contour, [-30, -30])
    assert loss_of(batch, contour, [-30, -30]) == pytest.approx(float(empty), abs=1e-3)
    assert loss_of(batch, contour, [30, -30]) > empty + 1


def test_a_tilted_plane_that_grazes_the_ventricle_is_judged_by_its_middle():
    torch.manual_seed(0)
    bank = bank_of([20, 20, 20, 0, 0, 0], 4)
    bank.weights[:] = torch.tensor([0, 0, 0, 0, 1, 0])
    batch = cut(bank, 96, 64, 1)
    grazing = batch.allowed[:, 2].flatten(1).sum(dim=1) > 20
    assert grazing.any() and not batch.slice_allows[:, 1:].any()
    few = Batch(*(part[grazing] for part in astuple(batch)))
    classes = few.allowed.byte().argmax(dim=1)
    assert loss_of(few, classes, [30, -30]) > loss_of(few, classes, [-30, -30]) + 1
