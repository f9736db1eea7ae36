from .report import save_finetuning as save_finetuning
from .result import Finetuning as Finetuning
from .run import finetune as finetune
