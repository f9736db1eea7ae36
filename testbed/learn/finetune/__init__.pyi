from .report import write_finetune_report as write_finetune_report
from .result import Finetuning as Finetuning
from .run import finetune_model as finetune_model
from .storage import load_finetuning as load_finetuning
from .storage import save_finetuning as save_finetuning
