"""Every kind of output, under the name that model files and weights know it by."""

from pneumokit.inference.outputs.age_group import AgeGroup
from pneumokit.inference.outputs.classification import Classification
from pneumokit.inference.outputs.grad_cam import GradCam
from pneumokit.inference.outputs.kind import OutputKind
from pneumokit.inference.outputs.lesions import LesionMap
from pneumokit.inference.outputs.segmentation import Segmentation

# In the order of decoding.
KINDS: dict[str, OutputKind] = {
    "classification": Classification(),
    "grad_cam": GradCam(),
    "lesions": LesionMap(),
    "segmentation": Segmentation(),
    "age_group": AgeGroup(),
}
