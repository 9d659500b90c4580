"""One small run, as each format's own writer saves it."""

import json
from types import SimpleNamespace

import hdf5storage
import numpy as np
import polars as pl
import scipy.io
import xlsxwriter
from mcap.writer import Writer as McapWriter
from pyulog import ULog
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

ROWS, HOLD, PERIOD_NS, START_NS = 300, 5, 20_000_000, 1_790_000_000 * 10**9
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)


def cart():
    """Seconds, position, speed and force."""
    x, v, rows = 0.0, 0.0, []
    for step, force in enumerate(np.repeat(np.random.default_rng(0).uniform(-2, 2, ROWS // HOLD), HOLD)):
        rows.append((step / 50, x, v, force))
        v += 0.02 * (force - 0.3 * v)
        x += 0.02 * v
    return np.round(rows, 9).T


TIME, X, V, U = cart()
RUN = {"time": TIME, "x": X, "v": V, "u": U}


def message(store, kind, *fields, stamp=None):
    """With a header first, if it has a stamp."""
    if stamp is not None:
        time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
        fields = (store.types["std_msgs/msg/Header"](*[0] * (store is ROS1), time, "map"), *fields)
    return store.types[kind](*fields)


def point(store, stamp, x, y):
    return message(
        store, "geometry_msgs/msg/PointStamped", message(store, "geometry_msgs/msg/Point", x, y, 0.0), stamp=stamp
    )


def messages(store, stamp=lambda now: now):
    """Topic, arrival and message. A state arrives some milliseconds after its stamp, and a command has none."""
    for step in range(ROWS):
        now = START_NS + step * PERIOD_NS
        if step % HOLD == 0:
            yield "/force", now, message(store, "std_msgs/msg/Float64", U[step])
        yield "/state", now + 10**6 * (step % 3 * 4), point(store, stamp(now), X[step], V[step])


def bag(path, sent=None, plugin=rosbag2.StoragePlugin.SQLITE3):
    first = path.suffix == ".bag"
    store, connections = ROS1 if first else ROS2, {}
    with rosbag1.Writer(path) if first else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        for topic, arrival, each in sent or messages(store):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, each.__msgtype__, typestore=store)
            serialize = store.serialize_ros1 if first else store.serialize_cdr
            writer.write(connections[topic], arrival, serialize(each, each.__msgtype__))


def mcap(path, encoding):
    store, channels = ROS1 if encoding == "ros1" else ROS2, {}
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=2000)
        writer.start()
        for topic, arrival, each in messages(store):
            kind = each.__msgtype__
            if topic not in channels:
                version = 1 if encoding == "ros1" else 2
                text = store.generate_msgdef(kind, ros_version=version)[0].encode()
                name = kind.replace("/msg", "") if version == 1 else kind
                schema = 0 if encoding == "json" else writer.register_schema(name, f"ros{version}msg", text)
                channels[topic] = writer.register_channel(topic, encoding, schema)
            if encoding == "json":
                data = json.dumps(each, default=vars).encode()
            else:
                data = bytes((store.serialize_ros1 if encoding == "ros1" else store.serialize_cdr)(each, kind))
            writer.add_message(channels[topic], arrival, data, arrival)
        writer.finish()


def ulog(path):
    log, stamps = ULog(None), 10**6 + np.arange(ROWS) * PERIOD_NS // 1000
    topics = {"force": {"timestamp": stamps[::HOLD], "u": U[::HOLD]}, "state": {"timestamp": stamps, "x": X, "v": V}}
    for number, (name, data) in enumerate(topics.items()):
        kinds = {field: "uint64_t" if field == "timestamp" else "double" for field in data}
        log.message_formats[name] = SimpleNamespace(
            name=name, fields=[(kind, 0, field) for field, kind in kinds.items()]
        )
        fields = [SimpleNamespace(field_name=field, type_str=kind) for field, kind in kinds.items()]
        log.data_list.append(SimpleNamespace(name=name, multi_id=0, msg_id=number, field_data=fields, data=data))
    log.write_ulog(str(path))


def workbook(path, sheets=("Run",), time=float):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Recorded by the night shift, on rig", 4])
        for number, name in enumerate(sheets, 1):
            sheet = book.add_worksheet(name)
            sheet.write(1, 1, "Cart, run 3")
            for at, (title, values) in enumerate((RUN | {"time": map(time, TIME), "x": number * X}).items(), 1):
                sheet.write_column(3, at, [title, *values])


def labview(path, x_columns="No", starts=(0,), gap=0.0, decimal="."):
    """`starts` are the segments' first rows. Each later segment comes `gap` seconds late."""
    lines = ["LabVIEW Measurement\t", "Separator\tTab", f"X_Columns\t{x_columns}", "***End_of_Header***\t"]
    between = "\tX_Value\t" if x_columns == "Multi" else "\t"
    for number, rows in enumerate(np.split(np.arange(ROWS), starts[1:])):
        stated = {"Samples": len(rows), "X_Dimension": "Time", "X0": TIME[rows[0]] + number * gap, "Delta_X": 0.02}
        lines += ["\t", "Channels\t3\t\t\t"]
        lines += [f"{key}\t" + between.replace("X_Value", "").join([str(value)] * 3) for key, value in stated.items()]
        lines += ["***End_of_Header***\t\t\t", f"X_Value\t{between.join('xvu')}\tComment"]
        for row in rows:
            time = "" if x_columns == "No" else f"{TIME[row] + number * gap:.6f}"
            lines.append(f"{time}\t" + between.replace("X_Value", time).join(str(each[row]) for each in (X, V, U)))
    path.write_text("\n".join(lines).replace(".", decimal) + "\n", newline="\r\n")


PLAIN = ["--observation", "x,v", "--action", "u"]
NESTED = ["--observation", "out.signals", "--action", "u"]
ROS = ["--observation", "/state.point.x,/state.point.y", "--action", "/force.data"]
STRUCT = {
    "out": {"time": TIME[:, None], "signals": np.column_stack([X, V])},
    "u": U[None],
    "note": "x" * ROWS,
    "Ts": 0.02,
}

# Each file's name, its writer, and its columns.
FILES = {
    "run.csv": (lambda path: pl.DataFrame(RUN).write_csv(path), PLAIN),
    "run.dat": (
        lambda path: np.savetxt(path, cart().T),
        ["--no-header", "--time", "1", "--observation", "2,3", "--action", "4"],
    ),
    "run.parquet": (lambda path: pl.DataFrame(RUN).write_parquet(path), PLAIN),
    "run.xlsx": (workbook, PLAIN),
    "run.lvm": (labview, PLAIN),
    "level4.mat": (lambda path: scipy.io.savemat(path, RUN, format="4"), PLAIN),
    "level5.mat": (lambda path: scipy.io.savemat(path, STRUCT, do_compression=True), NESTED),
    "hdf5.mat": (lambda path: hdf5storage.savemat(str(path), STRUCT, store_python_metadata=False), NESTED),
    "ros1.bag": (bag, ROS),
    "sqlite_bag": (bag, ROS),
    "mcap_bag": (lambda path: bag(path, plugin=rosbag2.StoragePlugin.MCAP), ROS),
    "ros1.mcap": (lambda path: mcap(path, "ros1"), ROS),
    "ros2.mcap": (lambda path: mcap(path, "cdr"), ROS),
    "json.mcap": (lambda path: mcap(path, "json"), ROS),
    "run.ulg": (ulog, ["--observation", "state.x,state.v", "--action", "force.u"]),
}
