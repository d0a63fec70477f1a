#include "io/media/libav_version.h"

extern "C" {
#include <libavutil/avutil.h>
}

namespace worldgen::io {

std::string ffmpeg_version() { return av_version_info(); }

}  // namespace worldgen::io
