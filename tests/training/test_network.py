import numpy as np
import pytest
import timm
import torch
import torchvision
from making import chest
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from safetensors.torch import save_file
from torch import nn

from pneumokit.errors import MissingWeightsError, UsageError
from pneumokit.training.explaining.grad_cam import grad_cams
from pneumokit.training.fitting.idle_taps import guard_idle_taps
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe_files import load_recipe

FILM = np.array(Image.fromarray(chest()).resize((160, 160)))
BATCH = torch.tensor(FILM)[None, None].float()


def built(name, classes=3, *, seed=0, pretrained=False, **settings):
    torch.manual_seed(seed)
    recipe = load_recipe(name, {"image_size": 160, **settings})
    network = Network(recipe, classes, pretrained=pretrained)
    nn.init.normal_(network.classifier.weight)
    return network.eval()


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


class Logits(nn.Module):
    """With a layer on each feature map, for the reference to hook."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        self.layers = nn.ModuleList(nn.Identity() for _ in network.grids)

    def forward(self, films):
        maps = zip(self.layers, self.network.features(films).last, strict=True)
        return self.network.classify([layer(found) for layer, found in maps])[0]


KINDS = [
    ("default", 3),
    ("ipef-alexnet-plain", 4),
    ("ipef-resnet18-plain", 4),
    ("transfer-custom", 2),
    ("mish-mobilenetv2-multiscale", 3),
    ("hybrid-resnet50-joined", 2),
]


@pytest.mark.parametrize(("name", "classes"), KINDS)
def test_grad_cam_matches_the_grad_cam_package(name, classes):
    network = built(name, classes)
    hooked = Logits(network)
    _, ours = grad_cams(network, FILM)
    drawn = [index for index in range(classes) if ours[index].any()]
    assert drawn
    with GradCAM(hooked, list(hooked.layers)) as reference:
        for index in drawn:
            assert (
                correlation(ours[index], reference(BATCH, [ClassifierOutputTarget(index)])) > 0.99
            )


@pytest.mark.parametrize(("name", "classes"), KINDS[:-1])
def test_the_exported_map_is_the_gradient_that_autograd_gives(name, classes):
    network = built(name, classes)
    features = network.features(BATCH).last
    logits, maps = network.classify(features)[0][0], network(BATCH)[1][0]
    for logit, exported in zip(logits, maps, strict=True):
        (gradient,) = torch.autograd.grad(logit, features, retain_graph=True)
        expected = (gradient.sum(dim=(2, 3), keepdim=True) * features[0]).sum(dim=1)[0]
        torch.testing.assert_close(
            exported, expected, rtol=0, atol=1e-3 * expected.abs().max().item()
        )


def test_maps_change_when_the_weights_are_randomised():
    network = built("ipef-resnet18-transfer", pretrained=True)
    before = grad_cams(network, FILM)[1]
    network.backbone.load_state_dict(built("ipef-resnet18-transfer", seed=1).backbone.state_dict())
    assert correlation(before, grad_cams(network, FILM)[1]) < 0.6


@pytest.mark.parametrize("name", ["alexnet", "googlenet"])
def test_torchvisions_weights_give_torchvisions_features(name, tmp_path):
    options = {"transform_input": True, "init_weights": True} if name == "googlenet" else {}
    reference = torchvision.models.get_model(name, **options).eval()
    save_file(reference.state_dict(), tmp_path / "w.safetensors")
    network = built(
        f"ipef-{name}-transfer", pretrained=True, weights=str(tmp_path / "w.safetensors")
    )
    expected = []
    reference.avgpool.register_forward_pre_hook(lambda _, inputs: expected.extend(inputs))
    reference(
        torchvision.transforms.functional.normalize(
            BATCH.expand(1, 3, -1, -1) / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        )
    )
    assert (
        correlation(
            network.features(BATCH).last[0].detach().double(), expected[0].detach().double()
        )
        > 0.99999
    )


def test_vggs_dense_layers_are_its_own(tmp_path):
    reference = timm.create_model("vgg16", num_classes=0).eval()
    save_file(reference.state_dict(), tmp_path / "w.safetensors")
    network = built(
        "ipef-vgg16-transfer",
        pretrained=True,
        weights=str(tmp_path / "w.safetensors"),
        image_size=224,
    )
    features = torch.rand(1, 512, 7, 7)
    torch.testing.assert_close(
        network.classify([features])[1][-1], reference.forward_head(features), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    "backbone", ["convnext_atto", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]
)
def test_other_timm_families_give_logits_and_a_square_map(backbone):
    logits, maps = built("default", backbone=backbone)(BATCH)
    assert (logits.shape, maps.shape[:2], maps.shape[2]) == ((1, 3), (1, 3), maps.shape[3])
    assert maps.shape[2] in (5, 10)


def test_weights_come_from_a_file_or_an_earlier_run_or_training_stops(finished_run, tmp_path):
    earlier = str(finished_run.folder / "weights.safetensors")
    ours, theirs = (
        built(n, seed=s, pretrained=True, weights=earlier)
        for s, n in enumerate(("default", "mish-mobilenetv2-standard"))
    )
    torch.testing.assert_close(
        ours.backbone.conv_stem.weight, theirs.backbone.conv_stem.weight.sum(1, keepdim=True)
    )
    with pytest.raises(MissingWeightsError, match="another backbone"):
        built("ipef-resnet18-transfer", pretrained=True, weights=earlier)
    torch.save({}, tmp_path / "pickle.pt")
    with pytest.raises(MissingWeightsError, match="not a safetensors file"):
        built("default", pretrained=True, weights=str(tmp_path / "pickle.pt"))
    with pytest.raises(MissingWeightsError, match="backbone=resnet152"):
        built("transfer-frozen", pretrained=True)


def test_a_mistyped_backbone_and_too_small_an_input_are_explained():
    with pytest.raises(UsageError, match="Did you mean 'resnet18'"):
        built("default", backbone="resnet_18")
    with pytest.raises(UsageError, match="image_size of 32"):
        built("mish-inceptionv3-standard", image_size=32)


def test_taps_that_only_meet_padding_get_no_gradient_whatever_the_kernel_returns():
    network = built("mish-mobilenetv2-multiscale", image_size=64)
    widest = network.head[2][0].weight
    widest.register_hook(lambda gradient: gradient + 1)
    guard_idle_taps(network, 64)
    network(BATCH[..., :64, :64])[0].sum().backward()
    np.testing.assert_array_equal(widest.grad[0, 0] != 0, np.pad(np.ones((3, 3)), 1))


def test_a_frozen_backbone_keeps_its_weights_and_statistics():
    network = built("mish-mobilenetv2-standard")
    before = {name: value.clone() for name, value in network.state_dict().items()}
    network.freeze(1)
    network(torch.cat([BATCH, BATCH.flip(2)]))[0].square().sum().backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    changed = {
        name.split(".")[0]
        for name, value in network.state_dict().items()
        if not torch.equal(value, before[name])
    }
    assert changed == {"head", "classifier"}
