"""The largest input that kagglekit takes. Each limit is far above real use: what lies beyond one
is a damaged header or a slip of the hand, and would hang the program or fill the memory."""

from kagglekit.errors import InputError

TABLE_BYTES = 10**9
ROWS = 10**7
COLUMNS = 20_000
CLASSES = 10_000
# Of a recording, and of any time in one.
SECONDS = 10**7
SAMPLE_RATE = 10**7
# At the rate that is asked for: of a recording read in blocks, of one held whole, and of a clip.
SAMPLES = 2**34
HELD_SAMPLES = 2**31
CLIP_SAMPLES = 2**26

# A setting's own range, where it has one, is beside its definition.
ANY_SETTING = 10**9
SETTINGS = {
    name: most
    for most, names in {
        100: "file_power shift simclr_shift student_share pseudo_powers",
        200: "gain_db noise_snr_db",
        1_000: "folds inner_folds gpus bins_per_octave learning_rate simclr_learning_rate",
        4_096: "n_mels",
        CLASSES: "top",
        65_536: "batch_size simclr_batch_size pseudo_batch_size accumulation head_width",
        100_000: "epochs simclr_epochs floor frame_rate",
        2**20: "n_fft win_length hop_length max_tokens",
        SAMPLE_RATE: "sample_rate array_rate",
        2**32 - 1: "seed",
    }.items()
    for name in names.split()
}


def check(where: object, amount: float, unit: str, most: int, cure: str) -> None:
    if amount > most:
        raise InputError(f"{where} has {amount:,.0f} {unit}, and the limit is {most:,}. {cure}")
