#pragma once
#include <pto/pto-inst.hpp>
#include <stepwatch/launch.hpp>
