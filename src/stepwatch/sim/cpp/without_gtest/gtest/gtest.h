// Enough of GoogleTest for a file of launches, where that is not installed.
#pragma once
#include <fnmatch.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace testing {

class Test {
  public:
    virtual ~Test() = default;
    void Run() { SetUp(), TestBody(), TearDown(); }

  protected:
    virtual void SetUp() {}
    virtual void TearDown() {}
    virtual void TestBody() = 0;
};

template <class T> class TestWithParam : public Test {
  public:
    using ParamType = T;
    static inline const T *current;
    static const T &GetParam() { return *current; }
};

template <class T, class... More> std::vector<T> Values(T first, More... others) { return {first, static_cast<T>(others)...}; }

namespace internal {

struct Case {
    std::string name;
    void (*run)(const void *parameter);
    const void *parameter;
};
inline std::vector<Case> cases;
template <class Suite> inline std::vector<Case> patterns;
inline std::vector<void (*)()> instantiations;
inline std::string filter = getenv("GTEST_FILTER") ? getenv("GTEST_FILTER") : "*";
inline bool has_failed, only_lists;

template <class T> void run(const void *) { T().Run(); }
template <class T> void run_with(const void *parameter) { T::current = static_cast<const typename T::ParamType *>(parameter), T().Run(); }

template <class Suite, class Values> void instantiate(const std::string &prefix, const Values &values) {
    for (auto &pattern : patterns<Suite>)
        for (size_t i = 0; i < values.size(); i++)
            cases.push_back({prefix + "/" + pattern.name + "/" + std::to_string(i), pattern.run, new typename Suite::ParamType(values[i])});
}

struct Failure {
    const char *file;
    int line;
    const char *expected;
    void operator=(const std::ostream &detail) const {
        has_failed = true;
        std::cout << file << ":" << line << ": Failure\nExpected: " << expected << "\n" << static_cast<const std::ostringstream &>(detail).str() << std::endl;
    }
};

inline bool matches(const std::string &name, const std::string &globs) {
    std::istringstream parts(globs);
    for (std::string glob; getline(parts, glob, ':');)
        if (!fnmatch(glob.c_str(), name.c_str(), 0)) return true;
    return false;
}

inline int run_all() {
    for (auto instantiation : instantiations) instantiation();
    size_t minus = filter.find('-'), failed = 0, passed = 0;
    std::string wanted = minus ? filter.substr(0, minus) : "*", unwanted = minus == filter.npos ? "" : filter.substr(minus + 1);
    for (auto &each : cases) {
        if (!matches(each.name, wanted) || matches(each.name, unwanted + ":*DISABLED_*")) continue;
        std::cout << (only_lists ? "" : "[ RUN      ] ") << each.name << std::endl;
        if (only_lists) continue;
        has_failed = false;
        try {
            each.run(each.parameter);
        } catch (const std::exception &error) {
            has_failed = true, std::cout << error.what() << std::endl;
        }
        std::cout << (has_failed ? "[  FAILED  ] " : "[       OK ] ") << each.name << std::endl;
        ++(has_failed ? failed : passed);
    }
    std::cout << "[  PASSED  ] " << passed << " of " << passed + failed << " tests." << std::endl;
    return failed > 0;
}

}  // namespace internal

inline void InitGoogleTest(int *count, char **words) {
    for (int i = 1; i < *count; i++) {
        std::string word = words[i], flag = "--gtest_filter=";
        if (word.rfind(flag, 0) == 0) internal::filter = word.substr(flag.size());
        internal::only_lists |= word == "--gtest_list_tests";
    }
}

}  // namespace testing

inline int RUN_ALL_TESTS() { return testing::internal::run_all(); }

#define GTEST_CASE_(list, runner, base, suite, name)                                                                               \
    struct suite##_##name##_Test : base { void TestBody() override; };                                                             \
    static bool testing_##suite##_##name = (::testing::internal::list.push_back({#suite "." #name, ::testing::internal::runner<suite##_##name##_Test>, nullptr}), true); \
    void suite##_##name##_Test::TestBody()
#define TEST(suite, name) GTEST_CASE_(cases, run, ::testing::Test, suite, name)
#define TEST_F(suite, name) GTEST_CASE_(cases, run, suite, suite, name)
#define TEST_P(suite, name) GTEST_CASE_(patterns<suite>, run_with, suite, suite, name)
#define INSTANTIATE_TEST_SUITE_P(prefix, suite, ...) \
    static bool testing_##prefix##suite = (::testing::internal::instantiations.push_back([] { ::testing::internal::instantiate<suite>(#prefix, __VA_ARGS__); }), true)

#define GTEST_CHECK_(leave, text, ...) \
    if (__VA_ARGS__) {                 \
    } else                             \
        leave ::testing::internal::Failure{__FILE__, __LINE__, text} = std::ostringstream().flush()
#define GTEST_COMPARE_(leave, a, op, b) GTEST_CHECK_(leave, #a " " #op " " #b, (a) op (b))
#define EXPECT_TRUE(...) GTEST_CHECK_(, #__VA_ARGS__, __VA_ARGS__)
#define ASSERT_TRUE(...) GTEST_CHECK_(return, #__VA_ARGS__, __VA_ARGS__)
#define EXPECT_FALSE(...) EXPECT_TRUE(!(__VA_ARGS__))
#define ASSERT_FALSE(...) ASSERT_TRUE(!(__VA_ARGS__))
#define EXPECT_NEAR(a, b, error) EXPECT_TRUE(std::abs(static_cast<double>(a) - static_cast<double>(b)) <= (error))
#define ASSERT_NEAR(a, b, error) ASSERT_TRUE(std::abs(static_cast<double>(a) - static_cast<double>(b)) <= (error))
#define ADD_FAILURE() EXPECT_TRUE(false)
#define FAIL() ASSERT_TRUE(false)
#define SUCCEED() EXPECT_TRUE(true)
#define EXPECT_EQ(a, b) GTEST_COMPARE_(, a, ==, b)
#define ASSERT_EQ(a, b) GTEST_COMPARE_(return, a, ==, b)
#define EXPECT_NE(a, b) GTEST_COMPARE_(, a, !=, b)
#define ASSERT_NE(a, b) GTEST_COMPARE_(return, a, !=, b)
#define EXPECT_LT(a, b) GTEST_COMPARE_(, a, <, b)
#define ASSERT_LT(a, b) GTEST_COMPARE_(return, a, <, b)
#define EXPECT_LE(a, b) GTEST_COMPARE_(, a, <=, b)
#define ASSERT_LE(a, b) GTEST_COMPARE_(return, a, <=, b)
#define EXPECT_GT(a, b) GTEST_COMPARE_(, a, >, b)
#define ASSERT_GT(a, b) GTEST_COMPARE_(return, a, >, b)
#define EXPECT_GE(a, b) GTEST_COMPARE_(, a, >=, b)
#define ASSERT_GE(a, b) GTEST_COMPARE_(return, a, >=, b)
