#include <gtest/gtest.h>

__attribute__((weak)) int main(int count, char **words) {
    testing::InitGoogleTest(&count, words);
    return RUN_ALL_TESTS();
}
